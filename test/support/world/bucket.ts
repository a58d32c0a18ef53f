import { createHash } from "node:crypto";
import type { Http } from "../../../sdk/payloads/http.ts";
import type { Actor } from "./actor.ts";
import { Call, type Reply } from "./call.ts";
import type { Network } from "./network.ts";
import type { Timeline } from "./timeline.ts";

export const BUCKET = "taskberth-payloads";

const refusal = (status: number, code: string): Reply => ({ status, body: `<Error><Code>${code}</Code></Error>` });

/** When a signed URL stops working. */
function expiryOf({ searchParams }: URL): number {
  const signedAt = searchParams.get("X-Amz-Date").replace(/(....)(..)(..T..)(..)/, "$1-$2-$3:$4:");
  return Date.parse(signedAt) + 1000 * Number(searchParams.get("X-Amz-Expires"));
}

/** S3, with a URL's expiry and an upload's checksum. It checks no signature. Bodies stay out of the record of calls. */
export class Bucket {
  readonly objects = new Map<string, Buffer>();
  /** Told of each object just before it is deleted. */
  readonly deletionWatchers = new Set<(key: string) => void>();
  readonly #bodies = new WeakMap<Call, Buffer>();

  constructor(private readonly timeline: Timeline) {}

  serve(call: Call): Reply {
    const { Key, expiresAt, checksum } = call.request;
    if (call.operation === "DeleteObject") {
      if (this.objects.has(Key)) for (const watch of this.deletionWatchers) watch(Key);
      this.objects.delete(Key);
      return { status: 204, body: "" };
    }
    if (expiresAt < this.timeline.now) return refusal(403, "AccessDenied");
    if (call.operation === "PutObject") {
      const body = this.#bodies.get(call);
      if (createHash("sha256").update(body).digest("base64") !== checksum) return refusal(400, "BadDigest");
      this.objects.set(Key, Buffer.from(body));
    } else if (this.objects.has(Key)) this.#bodies.set(call, this.objects.get(Key));
    else return refusal(404, "NoSuchKey");
    return { status: 200, body: "" };
  }

  /** How one process sends the requests that have been signed for it. */
  httpOf(actor: Actor, network: Network): Http {
    return async ({ url, headers, body, mostBytes, signal }) => {
      const signed = new URL(url);
      const Key = signed.pathname.replace(`/${BUCKET}/`, "");
      const request = JSON.stringify({ Key, expiresAt: expiryOf(signed), checksum: headers["x-amz-checksum-sha256"] });
      const operation = body ? "PutObject" : "GetObject";
      const call = new Call(actor, "s3", operation, request, undefined, this.timeline.now, undefined);
      if (body) this.#bodies.set(call, body);
      const { status, body: text } = await network.exchange(call, signal);
      const content = status === 200 && !body ? this.#bodies.get(call) : Buffer.from(text);
      // A call that has been struck may still arrive.
      if (!call.fault) this.#bodies.delete(call);
      return { status, body: Buffer.from(content.subarray(0, mostBytes)) };
    };
  }
}
