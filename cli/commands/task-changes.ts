import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { TaskState } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { changeEach } from "../bulk.ts";
import { badUsage } from "../failure.ts";
import type { Invocation } from "../invocation.ts";
import { count, names } from "../output/words.ts";
import { jsonArgument } from "../task-flags.ts";
import { type FilterFlags, matching } from "./tasks.ts";

type Selection = FilterFlags & { all?: boolean; yes?: boolean };

const UNFINISHED: TaskState[] = ["delayed", "parked", "running", "suspended"];

export async function retry(cli: Invocation, given: string[], flags: Selection): Promise<void> {
  const ids = await select(cli, given, flags, "Retry", ["failed"]);
  const client = await cli.client();
  const apply = async (id: string) => {
    try {
      await client.task(id).retry();
      return true;
    } catch (error) {
      // A listing lags, so a task in it may have been retried or have expired since.
      const movedOn = error instanceof TaskberthError && ["INVALID_STATE", "NOT_FOUND"].includes(error.code);
      if (movedOn && given.length === 0) return false;
      throw error;
    }
  };
  await changeEach(cli.terminal, ids, { noun: "task", participle: "retried", apply });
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
  { key }: { key?: string },
): Promise<void> {
  const value = jsonArgument(json);
  await (await cli.client()).task(id).resume(value, { key });
  cli.terminal.answer({ id, resumed: true }, [`${quote(id)} is resumed.`]);
}

/** The ids that were given, or those of the matching tasks once the user has agreed: exactly these are changed. */
async function select(
  cli: Invocation,
  given: string[],
  { all, yes, ...filter }: Selection,
  verb: string,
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
  const queueOf = new Map<string, string>();
  for (const state of filter.state ? [filter.state] : states) {
    for await (const { id, queue } of matching(client, { ...filter, state })) {
      queueOf.set(id, queue);
      cli.terminal.progress(`${count(queueOf.size, "task")} found…`);
    }
  }
  if (queueOf.size > 0)
    await cli.terminal.confirm(`${verb} ${count(queueOf.size, "task")} on ${names(queueOf.values())}?`, yes);
  return [...queueOf.keys()];
}
