import type { Client } from "../../sdk/index.ts";
import { describeDuration, formatDuration } from "../../shared/protocol/duration.ts";
import type { TextMap } from "../../shared/protocol/metadata.ts";
import { describeRequirement } from "../../shared/protocol/offers.ts";
import type { Resources } from "../../shared/protocol/requirements.ts";
import type {
  JobOptions,
  RunDescription,
  TaskDescription,
  TaskFilter,
  TaskState,
} from "../../shared/protocol/tasks.ts";
import { quote, trim } from "../../shared/protocol/text.ts";
import { levelOf } from "../explain/address.ts";
import { commandWriter, type Level } from "../explain/finding.ts";
import { resumeCommand } from "../explain/task.ts";
import { asRequires, hasConditions, meaningOf } from "../flags/requirements.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { gist } from "../output/causes.ts";
import { answerListing } from "../output/listing.ts";
import { record, table } from "../output/table.ts";
import { dim, safeJson, type Text } from "../output/text.ts";
import { atLevel, childrenBar, section, timeView } from "../output/views.ts";
import { affinityName, byteSize, childProgress, cleanupName, groupLimits, pairsOf, relative } from "../output/words.ts";
import { answerPayload } from "../payloads/answer.ts";
import { fetchPayload } from "../payloads/fetching.ts";
import { awaitResult } from "../submitting/waiting.ts";

export type FilterFlags = Omit<TaskFilter, "tags"> & {
  node?: string;
  tag?: TextMap;
  require?: string[];
  requiring?: string[];
  need?: Resources;
  withoutRequirements?: boolean;
};

const STATE_LEVELS: Partial<Record<TaskState, Level>> = { failed: "failed", completed: "fine", running: "fine" };

/** The control plane does not filter by node or requirement, so that is done here. */
export async function* matching(client: Client, flags: FilterFlags): AsyncIterable<TaskDescription> {
  const { node, tag, require: conditions, requiring, need: needs, withoutRequirements, ...filter } = flags;
  const byRequirement = withoutRequirements ?? conditions ?? needs;
  const wanted = byRequirement && meaningOf({ requires: asRequires(conditions), needs });
  const among = asRequires(requiring, "--requiring") ?? {};
  for await (const task of client.tasks.list({ ...filter, tags: tag })) {
    const isOnNode = node === undefined || task.options.node === node;
    const { requires: own, needs: units } = task.options;
    const meanings = [own, task.parkedUnder ?? own].map((requires) => meaningOf({ requires, needs: units }));
    if (isOnNode && hasConditions(task.options, among) && (!wanted || meanings.includes(wanted))) yield task;
  }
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
      NOTE: (task) => noteOn(task, now),
    }),
  );
}

/** What a table says of a task beside its state. */
export function noteOn(task: TaskDescription, now: number): string | undefined {
  const { reason, error, nextRunAt, waitsForTask, waitsForChildren, waitsInStep, children } = task;
  if (task.waitsForWarmUntil) return `${reason}: waits for a warm worker`;
  if (reason) return reason;
  if (waitsForChildren && children) return childProgress(children);
  if (waitsForTask) return `after ${waitsForTask}`;
  if (task.waitsForHandlers) return "after its job's handlers";
  if (waitsInStep !== undefined)
    return `in the step ${quote(waitsInStep)}${nextRunAt ? `, due ${relative(nextRunAt, now)}` : ""}`;
  return error ? `${error.code}: ${trim(error.message, 60)}` : nextRunAt && `due ${relative(nextRunAt, now)}`;
}

export async function describe(
  cli: Invocation,
  id: string,
  flags: { follow?: boolean; whole?: boolean },
): Promise<void> {
  const task = await (await cli.client()).task(id).describe(flags);
  const { error, runs, runsDropped, steps = [], ended } = task;
  const stack = typeof error?.details.stack === "string" ? error.details.stack.split("\n") : [];
  const stored = table(steps, { STEP: ({ name }) => name, STORED: ({ storedAt }) => storedAt });
  const command = commandWriter(cli.target);
  const payloadOrSize = (part: "input" | "result"): Text | undefined => {
    const size = task.large?.[part];
    if (size === undefined) return payloadView(task[part]);
    return [byteSize(size), dim("; save it with "), command(`tasks ${part}`, [task.id], { output: `${part}.out` })];
  };
  cli.terminal.answer(task, [
    ...record({
      Task: task.id,
      State: [stateView(task), task.reason ? ` (${task.reason})` : ""],
      "Waits for": awaited(task),
      "Waits in step": task.waitsInStep,
      Gap: task.gap && `It ${task.gap}.`,
      Job: task.root === task.id ? null : task.root,
      Parent: task.parent,
      "Child index": task.childIndex,
      Children: task.children && childrenBar(task.children),
      Queue: task.queue,
      Activity: task.activity,
      Attempt: task.attempt,
      Worker: task.worker,
      Avoids: task.avoids?.join(", "),
      "Workers lost": task.workerLosses || null,
      Options: optionsView(task.options),
      "Unique key": task.uniqueKey,
      "Debounce key": task.debounceKey,
      Headers: payloadView(task.headers),
      Schedule: task.schedule,
      Sequence: task.sequence && `${task.sequence}, item ${task.index}${task.skipped ? ", skipped" : ""}`,
      "Suspended on": task.suspendedOn,
      Suspension: task.suspension,
      Answer: task.suspension && resumeCommand(task, command),
      Cleanup: cleanupView(task),
      "Cleans up": ended && `the job ${quote(ended.id)} (${ended.state}; ${ended.error.code}: ${ended.error.message})`,
      "Continued as": task.continuedAs && [task.continuedAs, dim(" (--follow shows where the job stands)")],
      Submitted: timeView(task.createdAt),
      Started: timeView(task.startedAt),
      "Extended to": timeView(task.extendedTo),
      "Next run": timeView(task.nextRunAt),
      "Retried until": timeView(task.retryUntil),
      Finished: timeView(task.finishedAt),
      Input: payloadOrSize("input"),
      Progress: payloadView(task.progress),
      Stream: task.streamed ? [dim("read it with "), command("tasks stream", [task.id])] : null,
      Result: payloadOrSize("result"),
      Error: error && `${error.code}: ${error.message}`,
    }),
    ...section(task.moreSteps ? "Some of its stored steps" : "Stored steps", steps, stored),
    ...section("Stack", stack, stack.map(dim)),
    ...section(runsDropped > 0 ? `Runs (${runsDropped} more not kept)` : "Runs", runs, runsTable(runs)),
  ]);
}

export async function input(cli: Invocation, id: string, { output }: { output?: string }): Promise<void> {
  const payload = await fetchPayload((await cli.client()).task(id), "input");
  await answerPayload(cli, { part: "input", payload, about: { id } }, output);
}

export async function result(cli: Invocation, id: string, flags: { timeout?: string; output?: string }): Promise<void> {
  const payload = await awaitResult(cli, id, flags.timeout);
  await answerPayload(cli, { part: "result", payload, about: { id, state: "completed" } }, flags.output);
}

function runsTable(runs: RunDescription[]): Text[] {
  const between = (from: string, to: string) => describeDuration(Date.parse(to) - Date.parse(from));
  return table(runs, {
    RUN: ({ run }) => run,
    ATTEMPT: ({ attempt }) => attempt,
    WAITED: ({ readyAt, startedAt }) => between(readyAt, startedAt),
    STARTED: ({ startedAt }) => startedAt,
    TOOK: ({ startedAt, endedAt }) => endedAt && between(startedAt, endedAt),
    WORKER: ({ worker }) => worker,
    ...(runs.some(({ node }) => node) && { NODE: ({ node }) => node }),
    OUTCOME: ({ outcome = "running", error }) => (error ? `${error.code}: ${gist(error)}` : outcome),
  });
}

function cleanupView({ cleanup }: TaskDescription): string | undefined {
  if (!cleanup) return undefined;
  if (cleanup.id === undefined) return `${cleanupName(cleanup)}, if the job fails for good or is cancelled`;
  return `${cleanupName(cleanup)}, as ${cleanup.id}, which has ${cleanup.hasEnded ? "ended" : "not ended"}`;
}

function awaited(task: TaskDescription): string | undefined {
  const { waitsForGroup, waitsForTask, waitsForChildren, waitsForHandlers, options } = task;
  if (waitsForHandlers) return "its job's handlers to stop";
  if (task.waitsForWarmUntil) return `a warm worker, until ${task.waitsForWarmUntil}`;
  if (waitsForChildren) return "its children";
  if (waitsForGroup) return `a permit of the group ${quote(options.group?.key)}`;
  return waitsForTask && `the end of the task ${quote(waitsForTask)}`;
}

export function stateView({ state, reason }: TaskDescription): Text {
  return atLevel(reason ? levelOf(reason) : (STATE_LEVELS[state] ?? "held"), state);
}

export function payloadView(value: unknown): Text | undefined {
  if (value === undefined) return undefined;
  const text = safeJson(value, 0);
  return text.length > 1000 ? [trim(text, 1000), dim(" (--json gives all of it)")] : text;
}

export function optionsView({
  retry,
  tags = {},
  group,
  requires,
  needs,
  cleanup,
  affinity,
  ...options
}: JobOptions<number>): string | undefined {
  const written = Object.entries({ ...options, ...retry }).map(([key, value]) => {
    if (key === "for") return `retry for ${formatDuration(Number(value))}`;
    return `${key} ${/timeout|delay|retention/i.test(key) ? formatDuration(Number(value)) : value}`;
  });
  const tagged = pairsOf(tags).map((pair) => `tag ${pair}`);
  const requirement = describeRequirement({ requires, needs });
  const grouped = group ? [`group ${group.key} (${groupLimits(group)})`] : [];
  const needed = requirement ? [`needs ${requirement}`] : [];
  const cleaned = cleanup ? [`cleanup ${cleanupName(cleanup)}`] : [];
  const warm = affinity ? [`affinity ${affinityName(affinity)}`] : [];
  return [...written, ...needed, ...warm, ...grouped, ...tagged, ...cleaned].join(", ") || undefined;
}
