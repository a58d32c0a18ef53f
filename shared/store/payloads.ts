import * as z from "zod";
import type { Random } from "../protocol/clock.ts";
import { randomId } from "../protocol/ids.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { type Custody, type Holder, holderSchema } from "../rules/custody.ts";
import type { Payload } from "../rules/task.ts";
import { dueAttributes } from "./due.ts";
import { joinKey, type Key, kindOf, splitKey } from "./keys.ts";
import { keyItem, numeric, type Requests, text } from "./requests.ts";
import { parseAttribute } from "./table.ts";

/** A write is billed on the whole item, and a task with this much inside it is still within one unit. */
const INLINE_BYTES = 384;

const payloadKey = (ref: string): Key => ({ pk: joinKey("P", ref), sk: "P" });
export const isPayloadKey = (key: Key): boolean => kindOf(key) === "P";
export const payloadRefOf = ({ pk }: Key): string => splitKey(pk)[1] ?? "";

export function payloadBytes(payload: Payload | undefined): number {
  return payload === undefined ? 0 : "ref" in payload ? payload.bytes : Buffer.byteLength(payload.json);
}

/** Inputs, results and the like. Each value is written once under a new name, and is removed by whatever holds it. */
export class Payloads {
  readonly #requests: Requests;
  readonly #random: Random;
  /** What this invocation has written need not be read back. */
  readonly #written = new Map<string, string>();

  constructor(requests: Requests, random: Random) {
    this.#requests = requests;
    this.#random = random;
  }

  /** Takes the text that `encodePayload` gives. `custodyOf` hears of an item before it is written. */
  async save(json: string | undefined, custodyOf: (ref: string) => Custody): Promise<Payload | undefined> {
    if (json === undefined) return undefined;
    const bytes = Buffer.byteLength(json);
    if (bytes <= INLINE_BYTES) return { json };
    const ref = randomId(this.#random);
    const key = payloadKey(ref);
    const { holder, link, savedAt, auditAt } = custodyOf(ref);
    const item = {
      ...keyItem(key),
      v: numeric(FORMAT_VERSION),
      json: text(json),
      holder: text(JSON.stringify(holder)),
      link: numeric(link),
      savedAt: numeric(savedAt),
      ...dueAttributes({ key, at: auditAt }, "far"),
    };
    // A request that lands after its own resend must not undo `passOn`.
    await this.#requests.put(item, { ConditionExpression: "attribute_not_exists(pk)" });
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

  async readCustody(ref: string): Promise<Custody | undefined> {
    const item = await this.#requests.get(payloadKey(ref));
    if (!item) return undefined;
    const holder = parseAttribute(item, "holder", holderSchema);
    return { holder, link: Number(item.link?.N), savedAt: Number(item.savedAt?.N), auditAt: Number(item.dt?.N) };
  }

  /** Changes nothing where the item has gone, or has been passed further along its chain already. */
  async passOn(ref: string, holder: Holder, link: number): Promise<void> {
    await this.#requests.update(payloadKey(ref), {
      UpdateExpression: "SET holder = :holder, link = :link",
      ConditionExpression: "link < :link",
      ExpressionAttributeValues: { ":holder": text(JSON.stringify(holder)), ":link": numeric(link) },
    });
  }

  async postponeAudit(ref: string, at: number): Promise<void> {
    await this.#requests.update(payloadKey(ref), {
      UpdateExpression: "SET dt = :at",
      ConditionExpression: "attribute_exists(pk)",
      ExpressionAttributeValues: { ":at": numeric(at) },
    });
  }

  async removeUnlessPassedOn(ref: string, { link }: Custody): Promise<void> {
    await this.#requests.remove(payloadKey(ref), {
      ConditionExpression: "link = :link",
      ExpressionAttributeValues: { ":link": numeric(link) },
    });
  }
}
