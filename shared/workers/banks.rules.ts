import { upTo } from "../protocol/collections.ts";
import type { Profile, Worker } from "./worker.rules.ts";

/** A worker with more slots than this keeps them in banks, and any other in its own item. */
const MOST_UNBANKED = 64;
const BANK_SLOTS = 32;

/** The random part of a token. That of a slot in a bank goes on with the bank's number. */
export const TOKEN_LENGTH = 12;

export const banksFor = (concurrency: number): number | undefined =>
  concurrency > MOST_UNBANKED ? Math.ceil(concurrency / BANK_SLOTS) : undefined;

export const bankOf = (token: string): number | undefined =>
  token.length > TOKEN_LENGTH ? Number(token.slice(TOKEN_LENGTH)) : undefined;

/** The sizes of a worker's banks add up to its concurrency, so no reservation in one of them can overbook it. */
export const bankSize = ({ concurrency }: Profile, bank: number): number =>
  Math.min(BANK_SLOTS, concurrency - bank * BANK_SLOTS);

/** The free slots of each of a worker's banks, emptiest first. */
export function roomByBank(worker: Worker): { bank: number; room: number }[] {
  const used = worker.slots.map(({ token }) => bankOf(token));
  const roomIn = (bank: number) => bankSize(worker, bank) - used.filter((other) => other === bank).length;
  const banks = upTo(worker.banks ?? 0).map((bank) => ({ bank, room: roomIn(bank) }));
  return banks.sort((a, b) => b.room - a.room);
}
