import { previewSchedule } from "../../shared/protocol/cron/timetable.ts";
import { formatDuration } from "../../shared/protocol/duration.ts";
import type { ScheduleDescription } from "../../shared/protocol/schedules.ts";
import { quote } from "../../shared/protocol/text.ts";
import { type PayloadFlags, payloadArgument, splitPayloadFlags } from "../flags/payloads.ts";
import { asTaskOptions, type TaskOptionFlags } from "../flags/tasks.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { answerList, collect } from "../output/listing.ts";
import { record, table } from "../output/table.ts";
import type { Text } from "../output/text.ts";
import { atLevel, section } from "../output/views.ts";
import { byteSize, count, relative } from "../output/words.ts";
import { optionsView, payloadView } from "./tasks.ts";

interface PutFlags extends TaskOptionFlags, PayloadFlags {
  queue: string;
  activity: string;
  input?: string;
  tz?: string;
  overlap?: "allow" | "skip";
  catchUp?: string;
}

export async function preview(
  { terminal }: Invocation,
  cron: string,
  flags: { tz?: string; after?: string; count: number },
): Promise<void> {
  const { tz: timeZone = "UTC", after = new Date() } = flags;
  const times = previewSchedule({ cron, timeZone, after, count: flags.count });
  terminal.answer(times, timesTable(times, timeZone));
}

export async function list(cli: Invocation): Promise<void> {
  const now = Date.now();
  answerList(cli.terminal, "schedule", await collect((await cli.client()).schedules.list()), (schedules) =>
    table(schedules, {
      SCHEDULE: ({ name }) => name,
      STATE: stateView,
      CRON: ({ cron }) => cron,
      ZONE: ({ timeZone }) => timeZone,
      QUEUE: ({ queue }) => queue,
      ACTIVITY: ({ activity }) => activity,
      LAST: ({ recentRuns }) => recentRuns.slice(-1).map(({ startedAt }) => relative(startedAt, now))[0],
      NEXT: ({ next: [next] }) => next && relative(next, now),
    }),
  );
}

export async function describe(cli: Invocation, name: string): Promise<void> {
  const schedule = await (await cli.client()).schedules.describe(name);
  cli.terminal.answer(schedule, view(schedule));
}

export async function put(cli: Invocation, name: string, cron: string, flags: PutFlags): Promise<void> {
  const [ofInput, { input: json, tz, ...options }] = splitPayloadFlags(flags);
  const input = await payloadArgument(cli.io, json, ofInput);
  const definition = { name, cron, timeZone: tz, input, ...asTaskOptions(options) };
  const schedule = await (await cli.client()).schedules.put(definition);
  cli.terminal.answer(schedule, view(schedule));
}

export async function pause(cli: Invocation, name: string): Promise<void> {
  await (await cli.client()).schedules.pause(name);
  cli.terminal.answer({ name, paused: true }, [`${quote(name)} is paused.`]);
}

export async function resume(cli: Invocation, name: string): Promise<void> {
  await (await cli.client()).schedules.resume(name);
  cli.terminal.answer({ name, paused: false }, [`${quote(name)} is resumed.`]);
}

export async function trigger(cli: Invocation, name: string): Promise<void> {
  const { id } = await (await cli.client()).schedules.trigger(name);
  cli.terminal.answer({ id }, [id]);
}

export async function remove(cli: Invocation, name: string, { yes }: { yes?: boolean }): Promise<void> {
  const { schedules } = await cli.client();
  const { cron } = await schedules.describe(name);
  await cli.terminal.confirm(`Delete the schedule ${quote(name)} (${cron})?`, yes);
  await schedules.delete(name);
  cli.terminal.answer({ name, deleted: true }, [`${quote(name)} is deleted.`]);
}

function view(schedule: ScheduleDescription): Text[] {
  const { next, waiting, recentRuns, recentSkips, error, catchUpMs } = schedule;
  const runs = table(recentRuns, {
    TASK: ({ taskId }) => taskId,
    DUE: ({ manual, scheduledTime }) => (manual ? "triggered" : scheduledTime),
    STARTED: ({ startedAt }) => startedAt,
  });
  const skips = table(recentSkips, { REASON: ({ reason }) => reason, FROM: ({ from }) => from, TO: ({ to }) => to });
  return [
    ...record({
      Schedule: `${schedule.name}${schedule.declared ? " (from the configuration)" : ""}`,
      State: stateView(schedule),
      Cron: `${schedule.cron} in ${schedule.timeZone}`,
      Queue: schedule.queue,
      Activity: schedule.activity,
      Input: schedule.large
        ? `${byteSize(schedule.large.input)}, which is too large to show`
        : payloadView(schedule.input),
      Options: optionsView(schedule.options),
      Overlap: schedule.overlap,
      "Catches up": catchUpMs === null ? null : formatDuration(catchUpMs),
      "Not started": waiting.length > 0 ? `${count(waiting.length, "occurrence")}, from ${waiting[0]}` : null,
      Error: error && `${error.code}: ${error.message}`,
    }),
    ...section("Next", next, timesTable(next, schedule.timeZone)),
    ...section("Recent runs", recentRuns, runs),
    ...section("Recent skips", recentSkips, skips),
  ];
}

function stateView({ enabled, paused, error }: ScheduleDescription): Text {
  if (error) return atLevel("stuck", error.code);
  return enabled && !paused ? atLevel("fine", "active") : atLevel("held", paused ? "paused" : "disabled");
}

function timesTable(times: string[], timeZone: string): Text[] {
  const local = new Intl.DateTimeFormat("en-GB", {
    timeZone,
    weekday: "short",
    day: "2-digit",
    month: "short",
    year: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    timeZoneName: "shortOffset",
  });
  return table(times, { TIME: (time) => time, [`IN ${timeZone}`]: (time) => local.format(new Date(time)) });
}
