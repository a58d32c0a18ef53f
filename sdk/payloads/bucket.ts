// Moves large payloads to and from the deployment's bucket, by URLs that the control plane signs on demand.

import { batches } from "../../shared/protocol/batches.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { ChildrenPage } from "../../shared/protocol/jobs.ts";
import { LIMITS, SECOND } from "../../shared/protocol/limits.ts";
import type { SignedRequest } from "../../shared/protocol/objects.ts";
import { formOf, type ObjectForm } from "../../shared/protocol/packing.ts";
import { trim } from "../../shared/protocol/text.ts";
import type { CallOptions, Connection } from "../connection/connection.ts";
import { onAbort } from "../timing/abort.ts";
import { type Parcel, type Upload, uploadsOf } from "./parcel.ts";
import { lost, unpack, unpackObject } from "./unpack.ts";

/** Repeats a step while it fails in a way that may pass. */
export type Persist = <Value>(step: (options: CallOptions) => Promise<Value>) => Promise<Value>;

const UPLOADS_AT_ONCE = 4;
/** Room for the XML of an error. */
const ERROR_BYTES = 4096;

function refusal(what: string, { status, body }: { status: number; body: Buffer }): TaskberthError {
  const text = body.toString("utf8", 0, ERROR_BYTES);
  const [code = `HTTP ${status}`, why = ""] = ["Code", "Message"].map(
    (tag) => new RegExp(`<${tag}>([^<]*)<`).exec(text)?.[1],
  );
  const message = `S3 refused ${what} with ${trim(`${code}. ${why}`.trim(), 500)}`;
  // A URL is signed afresh for every try, so even a denial may pass.
  return new TaskberthError("UNAVAILABLE", message, { retryable: true, details: { service: "s3", status, code } });
}

/** The bucket, as a producer or a worker reaches it. */
export class Bucket {
  readonly #connection: Connection;
  readonly #role: "producer" | "worker";
  #uploading = 0;
  /** Wakes the uploads that wait for their turn. */
  readonly #waiting: (() => void)[] = [];

  constructor(connection: Connection, role: "producer" | "worker") {
    this.#connection = connection;
    this.#role = role;
  }

  /** Makes the connection's usual number of tries. */
  retrying(options: CallOptions): Persist {
    return (step) => this.#connection.retrying(() => step({ ...options, timeout: undefined, attempts: 1 }), options);
  }

  /** Resolves once all are in the bucket, and rejects only once none is under way. */
  async upload(uploads: readonly Upload[], persist: Persist): Promise<void> {
    const all = uploads.map((upload) => persist((options) => this.#putInTurn(upload, options)));
    await Promise.allSettled(all);
    await Promise.all(all);
  }

  /** Has the uploads removed that the control plane did not take. If this fails, they go within a day. */
  async release(uploads: readonly Pick<Upload, "form">[], namespace?: string): Promise<void> {
    const ids = uploads.map(({ form }) => form.object);
    for (const objects of batches(ids, LIMITS.batchItems)) {
      const options = { namespace, attempts: 1, timeoutMs: 5 * SECOND };
      await this.#connection.objects(this.#role, "objects.release", { objects }, options).catch(() => {});
    }
  }

  /** Makes a request that has these parcels in it. */
  async sending<Answer>(
    parcels: readonly Parcel[],
    options: CallOptions,
    send: (options: CallOptions) => Promise<Answer>,
  ) {
    const uploads = uploadsOf(parcels);
    if (uploads.length === 0) return send(options);
    return this.#connection.limited(options, async (signal) => {
      const limited = { namespace: options.namespace, signal };
      try {
        await this.upload(uploads, this.retrying(limited));
        return await send(limited);
      } finally {
        if (!signal?.aborted) await this.release(uploads, options.namespace);
      }
    });
  }

  /** The value of a payload, wherever it is. */
  async open(wire: unknown, persist: Persist): Promise<unknown> {
    const { reader } = this.#connection;
    const form = formOf(wire);
    if (form && "object" in form) return persist((options) => this.#get(form, options));
    if (!form || !("children" in form)) return unpack(wire, reader);

    const results: unknown[] = [];
    for (let from: number | undefined = 0; from !== undefined; ) {
      const args = { children: form.children, total: form.total, from };
      const page: ChildrenPage = await persist((options) =>
        this.#connection.objects(this.#role, "objects.children", args, options),
      );
      for (const { result = null } of page.children) results.push(await this.open(result, persist));
      from = page.next;
    }
    return reader.list(results);
  }

  /** A URL is signed only when its turn has come, so that it cannot expire while it waits. */
  async #putInTurn(upload: Upload, options: CallOptions): Promise<void> {
    const { signal } = options;
    while (this.#uploading >= UPLOADS_AT_ONCE) {
      let stopListening = () => {};
      await new Promise<void>((wake) => {
        this.#waiting.push(wake);
        stopListening = onAbort(signal, wake);
      });
      stopListening();
      signal?.throwIfAborted();
    }
    this.#uploading++;
    try {
      await this.#put(upload, options);
    } finally {
      this.#uploading--;
      for (const wake of this.#waiting.splice(0)) wake();
    }
  }

  async #put({ form, body }: Upload, options: CallOptions): Promise<void> {
    const signed = await this.#connection.objects(this.#role, "objects.upload", form, options);
    const answer = await this.#transfer(signed, body, ERROR_BYTES, options);
    if (answer.status !== 200) throw refusal("the upload of a payload", answer);
  }

  async #get(form: ObjectForm, options: CallOptions): Promise<unknown> {
    const signed = await this.#connection.objects(this.#role, "objects.download", { object: form.object }, options);
    // One byte more shows an object that has grown.
    const answer = await this.#transfer(signed, undefined, Math.max(ERROR_BYTES, form.size + 1), options);
    if (answer.status === 200) return unpackObject(form, answer.body, this.#connection.reader);
    const error = refusal("the download of a payload", answer);
    throw error.details.code === "NoSuchKey" ? lost(form, "is missing", error) : error;
  }

  async #transfer(signed: SignedRequest, body: Buffer | undefined, mostBytes: number, { signal }: CallOptions) {
    const { http, closed, proxy } = this.#connection;
    const ended = new AbortController();
    const releases = [signal, closed].map((outer) => onAbort(outer, () => ended.abort(outer?.reason)));
    try {
      return await http({ ...signed, body, mostBytes, signal: ended.signal });
    } catch (cause) {
      ended.signal.throwIfAborted();
      const way = proxy === undefined ? "" : " through the proxy";
      const what = `${new URL(signed.url).host}${way} (${cause instanceof Error ? cause.message : String(cause)})`;
      const message = `Could not reach S3 at ${what}. A payload over 256 KiB needs that.`;
      throw new TaskberthError("UNAVAILABLE", message, { retryable: true, cause, details: { service: "s3" } });
    } finally {
      for (const release of releases) release();
    }
  }
}
