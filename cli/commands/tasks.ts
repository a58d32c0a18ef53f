import type { Client } from "../../sdk/index.ts";
import { describeDuration, formatDuration } from "../../shared/protocol/duration.ts";
import type { TextMap } from "../../shared/protocol/metadata.ts";
import type { Options, TaskDescription, TaskFilter, TaskState } from "../../shared/protocol/tasks.ts";
import { quote, trim } from "../../shared/protocol/text.ts";
import { levelOf } from "../explain/address.ts";
import type { Level } from "../explain/finding.ts";
import type { Invocation } from "../invocation.ts";
import { answerListing } from "../listing.ts";
import { record, table } from "../output/table.ts";
import { dim, safeJson, type Text } from "../output/text.ts";
import { atLevel, section, timeView } from "../output/views.ts";
import { groupLimits, relative } from "../output/words.ts";
import { awaitResult, resultView } from "../waiting.ts";

export type FilterFlags = Omit<TaskFilter, "tags"> & { node?: string; tag?: TextMap };

const STATE_LEVELS: Partial<Record<TaskState, Level>> = { failed: "failed", completed: "fine", running: "fine" };

export async function* matching(client: Client, { node, tag, ...filter }: FilterFlags): AsyncIterable<TaskDescription> {
  for await (const task of client.tasks.list({ ...filter, tags: tag }))
    if (node === undefined || task.options.node === node) yield task;
}

export async function list(cli: Invocation, { limit, ...filter }: FilterFlags & { limit?: number }): Promise<void> {
  const now = Date.now();
  await answerListing(cli.terminal, { noun: "task", limit }, matching(await cli.client(), filter), (tasks) =>
    table(tasks, {
      ID: ({ id }) => id,
      QUEUE: ({ queue }) => queue,
      ACTIVITY: ({ activity }) => activity,
      ...(tasks.some(({ options }) => options.group) && { GROUP: ({ options }) => options.group?.key }),
      STATE: stateView,
      ATTEMPT: ({ attempt }) => attempt,
      SUBMITTED: ({ createdAt }) => relative(createdAt, now),
      NOTE: ({ reason, error, nextRunAt, waitsForTask }) =>
        reason ??
        (waitsForTask && `after ${waitsForTask}`) ??
        (error ? `${error.code}: ${trim(error.message, 60)}` : nextRunAt && `due ${relative(nextRunAt, now)}`),
    }),
  );
}

export async function describe(cli: Invocation, id: string): Promise<void> {
  const task = await (await cli.client()).task(id).describe();
  const { error, attempts } = task;
  const stack = typeof error?.details.stack === "string" ? error.details.stack.split("\n") : [];
  const history = table(attempts, {
    ATTEMPT: ({ attempt }) => attempt,
    STARTED: ({ startedAt }) => startedAt,
    TOOK: ({ startedAt, endedAt }) => describeDuration(Date.parse(endedAt) - Date.parse(startedAt)),
    WORKER: ({ worker }) => worker,
    ERROR: ({ error }) => `${error.code}: ${trim(error.message, 100)}`,
  });
  cli.terminal.answer(task, [
    ...record({
      Task: task.id,
      State: [stateView(task), task.reason ? ` (${task.reason})` : ""],
      "Waits for": awaited(task),
      Queue: task.queue,
      Activity: task.activity,
      Attempt: task.attempt,
      Worker: task.worker,
      "Workers lost": task.workerLosses || null,
      Options: optionsView(task.options),
      "Unique key": task.uniqueKey,
      "Debounce key": task.debounceKey,
      Headers: payloadView(task.headers),
      Schedule: task.schedule,
      Sequence: task.sequence && `${task.sequence}, item ${task.index}`,
      "Suspended on": task.suspendedOn,
      Suspension: task.suspension,
      "Continued as": task.continuedAs,
      Submitted: timeView(task.createdAt),
      Started: timeView(task.startedAt),
      "Extended to": timeView(task.extendedTo),
      "Next run": timeView(task.nextRunAt),
      "Retried until": timeView(task.retryUntil),
      Finished: timeView(task.finishedAt),
      Input: payloadView(task.input),
      Progress: payloadView(task.progress),
      Result: payloadView(task.result),
      Error: error && `${error.code}: ${error.message}`,
    }),
    ...section("Stack", stack, stack.map(dim)),
    ...section("Runs that failed", attempts, history),
  ]);
}

export async function result(cli: Invocation, id: string, { timeout }: { timeout?: string }): Promise<void> {
  const value = await awaitResult(cli, id, timeout);
  cli.terminal.answer({ id, state: "completed", result: value ?? null }, resultView(value));
}

function awaited({ waitsForGroup, waitsForTask, options }: TaskDescription): string | undefined {
  if (waitsForGroup) return `a permit of the group ${quote(options.group?.key)}`;
  return waitsForTask && `the end of the task ${quote(waitsForTask)}`;
}

function stateView({ state, reason }: TaskDescription): Text {
  return atLevel(reason ? levelOf(reason) : (STATE_LEVELS[state] ?? "held"), state);
}

export function payloadView(value: unknown): Text | undefined {
  if (value === undefined) return undefined;
  const text = safeJson(value, 0);
  return text.length > 1000 ? [trim(text, 1000), dim(" (--json gives all of it)")] : text;
}

export function optionsView({ retry, tags = {}, group, ...options }: Options): string | undefined {
  const written = Object.entries({ ...options, ...retry }).map(([key, value]) => {
    if (key === "for") return `retry for ${formatDuration(Number(value))}`;
    return `${key} ${/timeout|delay/i.test(key) ? formatDuration(Number(value)) : value}`;
  });
  const tagged = Object.entries(tags).map(([name, value]) => `tag ${name}=${value}`);
  const grouped = group ? [`group ${group.key} (${groupLimits(group)})`] : [];
  return [...written, ...grouped, ...tagged].join(", ") || undefined;
}
