import { isDeepStrictEqual } from "node:util";
import type { Client } from "../../sdk/index.ts";
import { systemClock } from "../../shared/protocol/clock.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { taskId } from "../../shared/protocol/fields.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { ChildCounts, TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { levelOf } from "../explain/address.ts";
import { commandWriter } from "../explain/finding.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { Failure } from "../output/failure.ts";
import type { Terminal } from "../output/terminal.ts";
import { styled } from "../output/text.ts";
import { childrenBar } from "../output/views.ts";
import { childProgress, unfinishedOf } from "../output/words.ts";

/** The job is read this often while its children are ending, and less and less often while it stands still. */
const PAUSE_MS = { first: SECOND / 2, longest: 15 * SECOND };

export async function awaitResult(cli: Invocation, id: string, timeout: string | undefined): Promise<unknown> {
  validate(taskId, id, "task id");
  const client = await cli.client();
  try {
    return await whileWatching(cli, client, id, client.task(id).result({ timeout }), { withBar: true });
  } catch (error) {
    throw failureOfWait(id, error);
  }
}

/** A task's own failure is never taken for bad usage, whatever its code. A cursor that its stream does not have is. */
export function failureOfWait(id: string, error: unknown): unknown {
  if (!(error instanceof TaskberthError) || error.details.field === "after") return error;
  return new Failure({ ...error.toJSON(), details: { id, ...error.details } });
}

/**
 * Until `waiting` settles, says why the job is parked whenever that changes, so that no wait is silent. `withBar` shows
 * how many of its children have ended too.
 */
export async function whileWatching<Value>(
  cli: Invocation,
  client: Client,
  id: string,
  waiting: Promise<Value>,
  { withBar = false } = {},
): Promise<Value> {
  const settled = new AbortController();
  const { signal } = settled;
  // The wait itself reports whatever stops a task from being read.
  const look = (taskId: string) =>
    client
      .task(taskId)
      .describe({ follow: true, signal })
      .catch(() => undefined);

  async function watch(): Promise<void> {
    let told: string | undefined;
    let before: TaskDescription | undefined;
    for (let pause = PAUSE_MS.first; !signal.aborted; ) {
      await systemClock.sleep(pause, signal);
      const latest = await look(id);
      const hasMoved = !isDeepStrictEqual(latest?.children, before?.children);
      const reason = latest?.reason ?? (hasMoved ? undefined : await reasonBelow(latest));
      if (signal.aborted) return;
      if (reason && reason !== told) {
        const ask = styled("cyan", commandWriter(cli.target)("why", [id]));
        cli.terminal.note([`${quote(id)} is waiting: ${reason}. Ask why: `, ask]);
        told = reason;
      }
      if (withBar && latest?.children) showChildren(cli.terminal, latest.children, before?.children);
      before = latest ?? before;
      pause = hasMoved ? PAUSE_MS.first : Math.min(2 * pause, PAUSE_MS.longest);
    }
  }

  /** Why the first unfinished child waits, unless that is only for a free slot. */
  async function reasonBelow(parent: TaskDescription | undefined): Promise<string | undefined> {
    const [childId] = parent?.waitsForChildren ?? [];
    if (childId === undefined) return undefined;
    const child = await look(childId);
    return child?.reason && levelOf(child.reason) !== "slow" ? child.reason : reasonBelow(child);
  }

  void watch();
  return waiting.finally(() => settled.abort());
}

/** A log gets a plain line for each tenth of the children, in place of the bar. */
function showChildren(terminal: Terminal, children: ChildCounts, before: ChildCounts | undefined): void {
  const tenthsLeft = (counts: ChildCounts) => Math.ceil((10 * unfinishedOf(counts)) / Math.max(1, counts.total));
  if (terminal.showsProgress) terminal.progress(childrenBar(children));
  else if (!before || tenthsLeft(before) !== tenthsLeft(children)) terminal.note(`${childProgress(children)}.`);
}
