import { type Duration, formatDuration } from "../../shared/protocol/duration.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { duration, fields, name, payload } from "../../shared/protocol/fields.ts";
import { groupOptions } from "../../shared/protocol/groups.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import { HOUR, SECOND } from "../../shared/protocol/limits.ts";
import { headers, tags } from "../../shared/protocol/metadata.ts";
import { requires, resources } from "../../shared/protocol/requirements.ts";
import { type TaskOptions, options as taskOptions } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import type { Connection } from "../connection/connection.ts";
import { type Scope, scopeFields } from "../connection/target.ts";
import { pack } from "../payloads/parcel.ts";
import type { Results } from "./waiting/results.ts";

export interface CallSettings extends Scope, Pick<TaskOptions, "requires" | "needs" | "group" | "tags" | "affinity"> {
  queue: string;
  /** Text for the handler, up to 8 KiB in all. */
  headers?: Record<string, string>;
  /** Ask only workers of this node. */
  node?: string;
  /** How long to wait for the answer; default 30 s, at most 1 hour. */
  timeout?: Duration;
}

const callRequest = fields({
  queue: name,
  activity: name,
  input: payload,
  headers: headers.optional(),
  node: name.optional(),
  requires: requires.optional(),
  needs: resources.optional(),
  group: groupOptions.optional(),
  tags: tags.optional(),
  affinity: taskOptions.shape.affinity,
  timeout: duration(1, HOUR).default(30 * SECOND),
  ...scopeFields,
});

/** This long before its deadline, a read fails a query that nobody could serve. */
const QUERY_LEAD_MS = 250;
/** How long past the deadline the control plane has to say why there was no answer. */
const VERDICT_MS = 3 * SECOND;

/** A `call` or a `query` that is stored. */
export interface Requested {
  id: string;
  namespace: string;
  answer: Promise<unknown>;
}

/** Makes a `call` or a `query`. Reading an overdue request is what fails it, so it is read at its deadline. */
export async function request(
  connection: Connection,
  results: Results,
  kind: "call" | "query",
  written: unknown,
  signal?: AbortSignal,
): Promise<Requested> {
  const { clock, random } = connection;
  const { namespace = connection.namespace, timeout, input, ...address } = validate(callRequest, written, kind);
  const parcel = pack(input, "input", random);
  const args = { ...address, kind, requestId: randomId(random), input: parcel.wire };
  const deadline = clock.now() + timeout;
  const unanswered = (cause?: unknown) => {
    const message = `The ${kind} had no answer in ${formatDuration(timeout)}, and the control plane did not say why.`;
    return new TaskberthError("TIMED_OUT", message, { cause, details: { timeoutMs: timeout } });
  };

  const explainTimeout = (error: unknown): never => {
    signal?.throwIfAborted();
    throw error instanceof TaskberthError && error.code === "WAIT_TIMEOUT" ? unanswered(error.cause) : error;
  };

  // Each try asks only for the time that is left, so that a handler never starts after the caller's deadline.
  let leftMs = timeout;
  let failure: unknown;
  const tryOnce = async () => {
    if (failure || parcel.upload) leftMs = deadline - clock.now();
    if (leftMs <= 0) throw unanswered(failure);
    const options = { namespace, signal, attempts: 1, timeoutMs: Math.min(leftMs + VERDICT_MS, 35 * SECOND) };
    return connection.producer("request", { ...args, timeout: leftMs }, options).catch((error: unknown) => {
      failure = error;
      throw error;
    });
  };
  const uploadLimits = { namespace, signal, timeout: timeout + VERDICT_MS };
  const { id } = await connection.bucket
    .sending([parcel], uploadLimits, () => connection.retrying(tryOnce, { signal }))
    .catch(explainTimeout);

  const readAfterMs = kind === "query" ? [Math.max(0, leftMs - QUERY_LEAD_MS), leftMs] : [leftMs];
  const answer = results
    .wait({ id, namespace, signal, readAfterMs, timeoutMs: leftMs + VERDICT_MS })
    .catch(explainTimeout);
  // Middleware may fail, or take its time, before anyone awaits the answer.
  answer.catch(() => {});
  return { id, namespace, answer };
}
