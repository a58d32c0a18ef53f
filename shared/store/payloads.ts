import * as z from "zod";
import type { Random } from "../protocol/clock.ts";
import { randomId } from "../protocol/ids.ts";
import { FORMAT_VERSION } from "../protocol/limits.ts";
import type { Payload } from "../rules/task.ts";
import { joinKey, type Key } from "./keys.ts";
import { keyItem, numeric, type Requests, text } from "./requests.ts";
import { parseAttribute } from "./table.ts";

/** A write is billed on the whole item, and a task with this much inside it is still within one unit. */
const INLINE_BYTES = 384;

const payloadKey = (ref: string): Key => ({ pk: joinKey("P", ref), sk: "P" });

export function payloadBytes(payload: Payload | undefined): number {
  return payload === undefined ? 0 : "ref" in payload ? payload.bytes : Buffer.byteLength(payload.json);
}

/** Inputs, results and the like. An item is written once under a new name, and is removed by whatever holds it. */
export class Payloads {
  readonly #requests: Requests;
  readonly #random: Random;
  /** What this invocation has written need not be read back. */
  readonly #written = new Map<string, string>();

  constructor(requests: Requests, random: Random) {
    this.#requests = requests;
    this.#random = random;
  }

  /** Takes the text that `encodePayload` gives. `onItem` hears of an item before it is written. */
  async save(json: string | undefined, onItem?: (ref: string) => void): Promise<Payload | undefined> {
    if (json === undefined) return undefined;
    const bytes = Buffer.byteLength(json);
    if (bytes <= INLINE_BYTES) return { json };
    const ref = randomId(this.#random);
    onItem?.(ref);
    await this.#requests.put({ ...keyItem(payloadKey(ref)), v: numeric(FORMAT_VERSION), json: text(json) });
    this.#written.set(ref, json);
    return { ref, bytes };
  }

  /** The value. Throws where the item is gone, which means that its holder has changed since it was read. */
  async load(payload: Payload | undefined): Promise<unknown> {
    if (payload === undefined) return undefined;
    if ("json" in payload) return JSON.parse(payload.json);
    const known = this.#written.get(payload.ref);
    if (known !== undefined) return JSON.parse(known);
    const item = await this.#requests.get(payloadKey(payload.ref));
    if (!item) throw new Error(`payload ${payload.ref} was replaced while it was being read`);
    return parseAttribute(item, "json", z.unknown());
  }

  remove(refs: readonly string[]): Promise<void> {
    return this.#requests.removeAll(refs.map(payloadKey));
  }
}
