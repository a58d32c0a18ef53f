import type { Resumed, TaskState } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { hasPayload, type PayloadFlags, payloadArgument, splitPayloadFlags } from "../flags/payloads.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { badUsage } from "../output/failure.ts";
import { count, names } from "../output/words.ts";
import { changeEach, hasMovedOn } from "../tasks/bulk.ts";
import { type Match, matchOf, selectForCancel, selectForRetry, selectionOf } from "../tasks/selection.ts";
import { type FilterFlags, matching } from "./tasks.ts";

export type Selection = FilterFlags & { all?: boolean; yes?: boolean };

const UNFINISHED: TaskState[] = ["delayed", "parked", "running", "suspended"];

const RESUME_OUTCOMES: Record<Resumed["outcome"], string> = {
  woken: "is resumed",
  kept: "is not waiting for this resume yet, so it is kept until then",
  repeated: "has had this resume already, so nothing was changed",
};

/** A listing lags, so a task that was found in one may have changed or expired since. That one is skipped. */
async function unlessMovedOn(change: Promise<void>, wasListed: boolean): Promise<boolean> {
  try {
    await change;
    return true;
  } catch (error) {
    if (wasListed && hasMovedOn(error)) return false;
    throw error;
  }
}

export async function retry(
  cli: Invocation,
  given: string[],
  flags: Selection & PayloadFlags & { input?: string; fresh?: boolean },
): Promise<void> {
  const [ofInput, { input: json, fresh, ...selection }] = splitPayloadFlags(flags);
  if (hasPayload(json, ofInput) && given.length !== 1) {
    throw badUsage("--input goes with exactly one task id, as do --json-file and --bytes-file.");
  }
  const input = await payloadArgument(cli.io, json, ofInput);
  const ids = await select(cli, given, selection, "Retry", ["failed"]);
  const client = await cli.client();
  const apply = (id: string) => unlessMovedOn(client.task(id).retry({ input, fresh }), given.length === 0);
  await changeEach(cli.terminal, ids, { noun: "task", participle: "retried", apply });
}

export async function runNow(cli: Invocation, given: string[], flags: Selection): Promise<void> {
  const ids = await select(cli, given, flags, "Release", ["delayed"]);
  const client = await cli.client();
  const apply = (id: string) => unlessMovedOn(client.task(id).runNow(), given.length === 0);
  await changeEach(cli.terminal, ids, { noun: "task", participle: "released", apply });
}

export async function cancel(cli: Invocation, given: string[], flags: Selection): Promise<void> {
  const ids = await select(cli, given, flags, "Cancel", UNFINISHED);
  const client = await cli.client();
  const apply = async (id: string) => (await client.task(id).cancel()).state === "cancelled";
  await changeEach(cli.terminal, ids, { noun: "task", participle: "cancelled", apply });
}

export async function resume(
  cli: Invocation,
  id: string,
  json: string | undefined,
  { key, suspension, ...ofValue }: PayloadFlags & { key?: string; suspension?: string },
): Promise<void> {
  const value = await payloadArgument(cli.io, json, ofValue);
  const answer = await (await cli.client()).task(id).resume(value, { key, suspension });
  const again =
    answer.suspension && `It waits for that key again. To answer now, add --suspension=${answer.suspension}`;
  const lines = [`${quote(id)} ${RESUME_OUTCOMES[answer.outcome]}.`, ...(again ? [again] : [])];
  cli.terminal.answer({ id, resumed: true, ...answer }, lines);
}

/** The ids that were given, or those of the matching tasks once the user has agreed: exactly these are changed. */
export async function select(
  cli: Invocation,
  given: string[],
  { all, yes, ...filter }: Selection,
  verb: "Retry" | "Cancel" | "Release" | "Move",
  states: TaskState[],
): Promise<string[]> {
  const byFilter = all === true || Object.keys(filter).length > 0;
  if (byFilter === given.length > 0) throw badUsage("Give either task ids, or a filter such as --queue, or --all.");
  if (!byFilter) return [...new Set(given)];
  if (filter.state !== undefined && !states.includes(filter.state)) {
    throw badUsage(
      `To ${verb.toLowerCase()} by filter, --state must be ${states.join(" or ")}; got ${quote(filter.state)}.`,
    );
  }

  const client = await cli.client();
  const found = new Map<string, Match>();
  for (const state of filter.state ? [filter.state] : states) {
    for await (const task of matching(client, { ...filter, state })) {
      found.set(task.id, matchOf(task));
      cli.terminal.progress(`${count(found.size, "task")} found…`);
    }
  }
  const matches = [...found.values()];
  const selectors = {
    Retry: () => selectForRetry(client, cli.target.namespace, matches),
    Cancel: () => selectForCancel(matches),
    Release: () => selectionOf(matches),
    Move: () => selectionOf(matches),
  };
  const { ids, queues, notes } = await selectors[verb]();
  cli.terminal.note(...notes);
  if (ids.length > 0) await cli.terminal.confirm(`${verb} ${count(ids.length, "task")} on ${names(queues)}?`, yes);
  return ids;
}
