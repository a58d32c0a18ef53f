// An object of the bucket has a record in the table, which is written before it and removed after it. Beside the record
// stands a hold for each payload that refers to the object, and the object goes with the last of those.

import type { Platform } from "../platform.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { DAY, MINUTE } from "../protocol/limits.ts";
import { namespaceDigest } from "../protocol/names.ts";
import type { SignedRequest } from "../protocol/objects.ts";
import type { ObjectForm } from "../protocol/packing.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { dueAttributes, rangeOf } from "../table/due.ts";
import { anyOf, assignments, type Clauses, expr, IS_ABSENT, type Item } from "../table/expression.ts";
import { joinKey, type Key } from "../table/keys.ts";
import { type Table, withPrefix } from "../table/table.ts";

/** An object's key in the bucket. It begins with its namespace's digest, so no request can name another namespace's. */
export const objectName = (namespace: string, id: string): string => `${namespaceDigest(namespace)}/${id}`;

export const recordKey = (name: string): Key => ({ pk: joinKey("O", name), sk: "O" });
export const holdKey = (name: string, hold: string): Key => ({ pk: joinKey("O", name), sk: joinKey("P", hold) });

/** By then an upload that was signed has ended, and so has the request that it was made for. */
const UPLOAD_MS = DAY;
const LONGEST_AUDIT_GAP_MS = 7 * DAY;

/** The refusal of a reference to an object that has no record, or has been removed. */
export class UploadGone extends TaskberthError {
  constructor(id: string) {
    const message = `The object ${id} was never uploaded to this namespace, or was not used within a day. Upload it again.`;
    super("PAYLOAD_LOST", message, { details: { object: id } });
  }
}

/** A record has its object's `sha256` until it is closed. From then on the object takes no holds, and is being removed. */
export class Objects {
  readonly #platform: Platform;
  readonly #table: Table;

  constructor(platform: Platform, table: Table) {
    this.#platform = platform;
    this.#table = table;
  }

  async signUpload(name: string, form: ObjectForm): Promise<SignedRequest> {
    const { sha256 } = form;
    const now = Math.ceil(this.#table.now());
    const fields = { v: FORMAT_VERSION, rev: this.#table.newRevision(), sha256, signedAt: now };
    const isOurs = anyOf(IS_ABSENT, expr`sha256 = ${sha256}`);
    if (!(await this.#update(name, { fields, auditAt: now + UPLOAD_MS, when: [isOurs] }))) {
      throw new TaskberthError("ID_CONFLICT", `The object id ${form.object} has been used. Make a new one.`);
    }
    return (await this.#platform.bucket()).signUpload(name, form);
  }

  async signDownload(name: string): Promise<SignedRequest> {
    return (await this.#platform.bucket()).signDownload(name);
  }

  /** Throws unless the object can be held. Called after a hold is written, it stops any removal that has not seen that. */
  async confirm(name: string, { object, sha256 }: ObjectForm): Promise<void> {
    const fields = { rev: this.#table.newRevision() };
    if (!(await this.#update(name, { fields, when: [expr`sha256 = ${sha256}`] }))) throw new UploadGone(object);
  }

  /** Removes the object unless something holds it. Where S3 fails, the record's timer tries again. */
  async removeUnlessHeld(name: string): Promise<void> {
    const record = await this.#table.requests.get(recordKey(name));
    if (record && !(await this.#isHeld(name))) await this.#remove(name, record);
  }

  /** What happens when a record is due. It gives the time at which the record was due, if it is there. */
  async audit(name: string): Promise<number | undefined> {
    const record = await this.#table.requests.get(recordKey(name));
    const now = this.#table.now();
    const dueAt = record && Number(record.dt?.N);
    if (!record || Number(dueAt) > now) return dueAt;
    if (record.sha256 && (await this.#isHeld(name))) {
      const gapMs = Math.min(LONGEST_AUDIT_GAP_MS, now - Number(record.signedAt?.N));
      await this.#update(name, { auditAt: Math.ceil(now + gapMs), when: [expr`attribute_exists(sha256)`] });
    } else await this.#remove(name, record);
    return dueAt;
  }

  async #isHeld(name: string): Promise<boolean> {
    const holds = await this.#table.queryItems(recordKey(name).pk, { ...withPrefix("P"), limit: 1 });
    return holds.length > 0;
  }

  /** A late upload could bring the object back, so the record stays until none can, and the object is deleted again then. */
  async #remove(name: string, record: Item): Promise<void> {
    const now = Math.ceil(this.#table.now());
    if (record.sha256) {
      const closing = { auditAt: now + MINUTE, remove: [expr`sha256`], when: [expr`rev = ${record.rev?.S ?? ""}`] };
      if (!(await this.#update(name, closing))) return;
    }
    await (await this.#platform.bucket()).remove(name);
    const safeAt = Number(record.signedAt?.N) + UPLOAD_MS;
    const isClosed = expr`attribute_exists(pk) AND attribute_not_exists(sha256)`;
    if (safeAt > now) await this.#update(name, { auditAt: safeAt, when: [isClosed] });
    else await this.#table.requests.remove(recordKey(name), [isClosed]);
  }

  /** False where the condition failed. */
  async #update(name: string, { fields, auditAt, remove, when }: RecordChange): Promise<boolean> {
    const key = recordKey(name);
    const range = auditAt === undefined ? undefined : rangeOf(auditAt, this.#table.now());
    const due = range && auditAt !== undefined ? dueAttributes({ key, at: auditAt }, range) : {};
    if (range) this.#table.arm(key, range === "near" ? auditAt : undefined);
    const set = assignments({ ...fields, ...due });
    return (await this.#table.requests.update(key, { set, remove, when, returning: "NONE" })) !== undefined;
  }
}

interface RecordChange {
  fields?: Record<string, string | number>;
  auditAt?: number;
  remove?: Clauses;
  when: Clauses;
}
