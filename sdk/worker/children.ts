import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { ChildOutcome, ChildrenPage } from "../../shared/protocol/jobs.ts";
import { quote } from "../../shared/protocol/text.ts";
import type { Assignment } from "../../shared/protocol/workers.ts";
import type { Persist } from "../payloads/bucket.ts";
import type { Host } from "./host.ts";
import { untilAnswered } from "./run-requests.ts";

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
  const persist: Persist = (step) => untilAnswered(host, signal, step);
  let from: number | undefined = 0;
  while (from !== undefined && from < assignment.children) {
    const request = { worker, token, taskId, from };
    const page: ChildrenPage = await persist((options) => host.connection.worker("children", request, options));
    for (const child of page.children) {
      yield "result" in child ? { ...child, result: await host.bucket.open(child.result, persist) } : child;
    }
    from = page.next;
  }
}
