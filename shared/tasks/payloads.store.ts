import * as z from "zod";
import { holdKey, type Objects, objectName } from "../objects/objects.store.ts";
import { inParallel } from "../parallel.ts";
import type { Random } from "../protocol/clock.ts";
import { present } from "../protocol/collections.ts";
import { asTaskberthError } from "../protocol/errors.ts";
import { randomId } from "../protocol/ids.ts";
import { type Form, fromValue, type ObjectForm, packed } from "../protocol/packing.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { dueAttributes } from "../table/due.ts";
import { assignments, EXISTS, expr, IS_ABSENT, numeric, text } from "../table/expression.ts";
import { joinKey, type Key, splitKey } from "../table/keys.ts";
import { keyItem, type Requests } from "../table/requests.ts";
import { parseAttribute } from "../table/table.ts";
import type { Payload } from "./fields.rules.ts";
import { type Holder, holderSchema, type Ownership } from "./payloads.rules.ts";

/** A write is billed on the whole item, and a task with this much inside it is still within one unit. */
const INLINE_BYTES = 384;

/** The item of a payload that is an object is a hold on that object, and is named after it. */
export const holdRef = (name: string, hold: string): string => `${name}.${hold}`;

function objectOfRef(ref: string): string | undefined {
  return ref.includes(".") ? ref.split(".")[0] : undefined;
}

function payloadKey(ref: string): Key {
  const [name = "", hold] = ref.split(".");
  return hold === undefined ? { pk: joinKey("P", ref), sk: "P" } : holdKey(name, hold);
}

export function payloadRefOf({ pk, sk }: Key): string {
  const [name = "", hold] = [splitKey(pk)[1], splitKey(sk)[1]];
  return hold === undefined ? name : holdRef(name, hold);
}

export function payloadBytes(payload: Payload | undefined): number {
  return payload === undefined ? 0 : "ref" in payload ? payload.bytes : Buffer.byteLength(payload.json);
}

/** Whether a payload has yet to be moved out of its holder. */
export const needsItem = (payload: Payload): boolean =>
  "json" in payload && (payload.form === "object" || payloadBytes(payload) > INLINE_BYTES);

/** Inputs, results and the like. Each value is written once under a new name, and is removed by whatever holds it. */
export class Payloads {
  readonly #requests: Requests;
  readonly #objects: Objects;
  readonly #random: Random;
  /** What this invocation has written need not be read back. */
  readonly #written = new Map<string, string>();

  constructor(requests: Requests, objects: Objects, random: Random) {
    this.#requests = requests;
    this.#objects = objects;
    this.#random = random;
  }

  /** Moves a payload to an item of its own if it needs one, and gives the form in which its holder stores it. */
  async save(payload: Payload, ownership: Ownership, id?: string): Promise<Payload> {
    if (!("json" in payload) || !needsItem(payload)) return payload;
    const { json, ...packing } = payload;
    const { holder, link, savedAt, auditAt } = ownership;
    const form: ObjectForm | undefined = payload.form === "object" ? JSON.parse(json) : undefined;
    const name = form && objectName(holder.namespace, form.object);
    const ownName = id ?? randomId(this.#random);
    const ref = name ? holdRef(name, ownName) : ownName;
    const key = payloadKey(ref);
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
    await this.#requests.put(item, [IS_ABSENT]);
    if (form && name) await this.#objects.confirm(name, form);
    this.#written.set(ref, json);
    return { ref, bytes: payloadBytes(payload), ...packing };
  }

  /** The payload as it travels. Throws where the item is gone, which means that its holder has changed since it was read. */
  async load(payload: Payload | undefined): Promise<unknown> {
    if (payload === undefined) return undefined;
    const value = await this.#parse(payload);
    return payload.form ? packed(value as Form) : fromValue(value);
  }

  async #parse(payload: Payload): Promise<unknown> {
    if ("json" in payload) return JSON.parse(payload.json);
    const known = this.#written.get(payload.ref);
    if (known !== undefined) return JSON.parse(known);
    const item = await this.#requests.get(payloadKey(payload.ref));
    if (!item) throw asTaskberthError(`payload ${payload.ref} was replaced while it was being read`);
    return parseAttribute(item, "json", { schema: z.unknown() });
  }

  /** Removes payload items, and then the objects on which those were the last holds. */
  async remove(refs: readonly string[]): Promise<void> {
    await this.#requests.removeAll(refs.map(payloadKey));
    await this.removeUnheldObjects(refs);
  }

  async removeUnheldObjects(refs: readonly string[]): Promise<void> {
    const names = new Set(refs.map(objectOfRef).filter(present));
    await inParallel([...names], (name) => this.#objects.removeUnlessHeld(name));
  }

  async readOwnership(ref: string): Promise<Ownership | undefined> {
    const item = await this.#requests.get(payloadKey(ref));
    if (!item) return undefined;
    const holder = parseAttribute(item, "holder", { schema: holderSchema });
    return { holder, link: Number(item.link?.N), savedAt: Number(item.savedAt?.N), auditAt: Number(item.dt?.N) };
  }

  /** Changes nothing where the item has gone, or has been passed further along its chain already. */
  async passOn(ref: string, holder: Holder, link: number): Promise<void> {
    await this.#requests.update(payloadKey(ref), {
      set: assignments({ holder: JSON.stringify(holder), link }),
      when: [expr`link < ${link}`],
      returning: "NONE",
    });
  }

  async postponeAudit(ref: string, at: number): Promise<void> {
    await this.#requests.update(payloadKey(ref), { set: [expr`dt = ${at}`], when: [EXISTS], returning: "NONE" });
  }

  async removeUnlessPassedOn(ref: string, { link }: Pick<Ownership, "link">): Promise<void> {
    await this.#requests.remove(payloadKey(ref), [expr`link = ${link}`]);
  }
}
