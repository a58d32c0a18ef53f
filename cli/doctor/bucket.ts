import { Bucket, type Persist } from "../../sdk/payloads/bucket.ts";
import { sha256Of } from "../../sdk/payloads/parcel.ts";
import { asTaskberthError, TaskberthError } from "../../shared/protocol/errors.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import { packed } from "../../shared/protocol/packing.ts";
import type { Caveat, Examined } from "./paging.ts";

/** The smallest object that is a payload: it has no bytes, and its JSON is null. */
const BODY = Buffer.from("[]\nnull\n");

/** Uploads a tiny object, downloads it and has it removed, in the way that a large payload travels. */
export async function checkBucket(examined: Examined, role: "producer" | "worker"): Promise<string | Caveat> {
  const { connection, once } = examined;
  const bucket = new Bucket(connection, role);
  const upload = {
    body: BODY,
    form: { object: randomId(connection.random), size: BODY.length, sha256: sha256Of(BODY) },
  };
  const tryOnce: Persist = (step) =>
    connection.limited({ timeout: once.timeoutMs }, (signal) => step({ ...once, signal }));
  try {
    await bucket.upload([upload], tryOnce);
    await bucket.open(packed(upload.form), tryOnce);
    return connection.proxy === undefined ? "uploaded and downloaded" : "uploaded and downloaded, through the proxy";
  } catch (cause) {
    const { code, message, details } = asTaskberthError(cause);
    if (code === "ACCESS_DENIED") return { status: "skipped", detail: "these credentials may not upload" };
    if (details.service !== "s3" && code !== "WAIT_TIMEOUT") throw cause;
    const advice =
      "Smaller payloads do not use S3. Give this machine a route to it, such as a gateway endpoint or " +
      "TASKBERTH_PROXY, and check that no policy on that route shuts out the deployment's bucket.";
    throw new TaskberthError("UNAVAILABLE", `${message}\n${advice}`, { cause, details });
  } finally {
    await bucket.release([upload]);
  }
}
