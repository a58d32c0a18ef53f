import { randomInt } from "node:crypto";
import type { Random } from "./clock.ts";

const ALPHABET = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
const RANGE = 2 ** 47;

export const systemRandom: Random = () => randomInt(RANGE) / RANGE;

/** Letters and digits, at nearly 6 bits each: 20 name a task or a worker, 12 one write or assignment. */
export function randomId(random: Random, length = 20): string {
  let id = "";
  while (id.length < length) id += ALPHABET[Math.floor(random() * ALPHABET.length)];
  return id;
}
