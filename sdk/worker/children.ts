import type * as z from "zod";
import { asTaskberthError, TaskberthError } from "../../shared/protocol/errors.ts";
import type { ChildOutcome, ChildrenPage } from "../../shared/protocol/jobs.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { quote } from "../../shared/protocol/text.ts";
import type { Assignment, childrenRequest } from "../../shared/protocol/workers.ts";
import { backoffAfter } from "../timing/timing.ts";
import type { Host } from "./host.ts";

export function notAJoin(taskId: string): TaskberthError {
  const message =
    `Task ${quote(taskId)} is not the join of a fork, so it has no children to read. ` +
    "Call ctx.children() in the activity that ctx.fork(children, { join }) names.";
  return new TaskberthError("INVALID_STATE", message, { details: { taskId } });
}

/** The outcomes of a join's children, fetched a page at a time as they are read. `signal` is the run's. */
export async function* readChildren(
  host: Host,
  worker: string,
  assignment: Assignment,
  signal: AbortSignal,
): AsyncGenerator<ChildOutcome> {
  if (assignment.children === undefined) throw notAJoin(assignment.taskId);
  const { token, taskId } = assignment;
  let from: number | undefined = 0;
  while (from !== undefined && from < assignment.children) {
    const page: ChildrenPage = await readPage(host, { worker, token, taskId, from }, signal);
    yield* page.children;
    from = page.next;
  }
}

/** Waits out an outage, which is no fault of the join's and must not cost it an attempt. */
async function readPage(host: Host, request: z.input<typeof childrenRequest>, signal: AbortSignal) {
  const { connection } = host;
  for (let failures = 1; ; failures++) {
    try {
      return await connection.worker("children", request, { signal, attempts: 1 });
    } catch (cause) {
      signal.throwIfAborted();
      const error = asTaskberthError(cause);
      if (!error.retryable && error.code !== "ACCESS_DENIED") throw error;
      host.trouble(error);
      await connection.clock.sleep(backoffAfter(error, failures, connection.random, 5 * SECOND), signal);
    }
  }
}
