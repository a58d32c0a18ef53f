import { asTaskberthError } from "../../shared/protocol/errors.ts";
import type { TaskState } from "../../shared/protocol/tasks.ts";
import { asMove, type MoveFlags } from "../flags/moves.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { count } from "../output/words.ts";
import { changeEach, hasMovedOn } from "../tasks/bulk.ts";
import { type Selection, select } from "./task-changes.ts";

/** Parents come first, so that the children which start meanwhile inherit the change. */
const STATES: TaskState[] = ["suspended", "delayed", "parked", "running"];

export async function move(cli: Invocation, given: string[], flags: Selection & MoveFlags): Promise<void> {
  const { toQueue, toNode, toRequire, toNeed, toPriority, clear, ...selection } = flags;
  const moveFor = asMove({ toQueue, toNode, toRequire, toNeed, toPriority, clear });
  const ids = await select(cli, given, selection, "Move", STATES);
  const client = await cli.client();
  const wasListed = given.length === 0;
  const counts = { unchanged: 0, running: 0, ended: 0 };

  /** Gives what kept the task from being moved, if anything did. */
  async function tryToMove(id: string): Promise<keyof typeof counts | undefined> {
    const task = client.task(id);
    try {
      const { options, finishedAt } = await task.describe({ follow: !wasListed });
      // A move would reach the task that this one was continued as, which the filter may not match.
      if (wasListed && finishedAt !== undefined) return "ended";
      const { moved } = await task.move(moveFor(options));
      return moved ? undefined : "unchanged";
    } catch (error) {
      if (!wasListed || !hasMovedOn(error)) throw error;
      return asTaskberthError(error).details.state === "running" ? "running" : "ended";
    }
  }

  async function apply(id: string): Promise<boolean> {
    const obstacle = await tryToMove(id);
    if (obstacle) counts[obstacle]++;
    return obstacle === undefined;
  }

  function describeSkipped(): string {
    const parts = [
      counts.unchanged > 0 && `${count(counts.unchanged, "was", "were")} already so`,
      counts.ended > 0 && `${count(counts.ended, "had", "had")} ended`,
      counts.running > 0 && `${count(counts.running, "was", "were")} running, so run this again later`,
    ];
    return parts.filter(Boolean).join("; ");
  }

  await changeEach(cli.terminal, ids, { noun: "task", participle: "moved", counts, describeSkipped, apply });
}
