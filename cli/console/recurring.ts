import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { sumOf } from "../../shared/protocol/collections.ts";
import { nobodyServes } from "../../shared/protocol/queues.ts";
import type { ScheduleDescription } from "../../shared/protocol/schedules.ts";
import type { SequenceDescription } from "../../shared/protocol/sequences.ts";
import { findAddress, levelOf } from "../explain/address.ts";
import type { Level } from "../explain/finding.ts";
import { collect, REQUESTS_AT_ONCE } from "../output/listing.ts";
import { findTask } from "../tasks/jobs.ts";
import { taskRow } from "./jobs.ts";
import { paceOf } from "./pace.ts";
import { shown } from "./payloads.ts";
import type { Reading } from "./reading.ts";

/** Each blocked item's error costs an invocation. The later items link to their tasks. */
const BLOCKED_ERRORS_READ = 25;

/** The schedule with its last `most` runs, newest first, each with the task that its job has reached. */
async function withRuns(client: Client, schedule: ScheduleDescription, most: number) {
  const runs = await inParallel(
    schedule.recentRuns.toReversed().slice(0, most),
    async (run) => {
      const latest = await findTask(client, schedule.namespace, run.taskId, { follow: true });
      return { ...run, task: latest && taskRow(latest) };
    },
    REQUESTS_AT_ONCE,
  );
  return { ...schedule, input: shown(schedule.input), runs, calls: runs.length };
}

export async function listSchedules(client: Client, namespace: string) {
  const listed = await collect(client.schedules.list({ namespace }));
  const schedules = await inParallel(listed, (schedule) => withRuns(client, schedule, 1), REQUESTS_AT_ONCE);
  return { schedules, refreshMs: paceOf(sumOf(schedules, ({ calls }) => calls)) };
}

export async function readSchedule(client: Client, namespace: string, name: string) {
  const described = await client.schedules.describe(name, { namespace });
  const schedule = await withRuns(client, described, described.recentRuns.length);
  return { schedule, refreshMs: paceOf(schedule.calls) };
}

export interface Hindrance {
  level: Level;
  reason: string;
  /** No worker can run the items, as opposed to their being held back or served slowly. */
  isUnserved?: boolean;
}

/** Why the sequence's items cannot start, if they cannot. A sequence counts an item that is parked as running. */
function hindranceOf(sequence: SequenceDescription, { queues }: Reading): Hindrance | undefined {
  const queue = queues.find(({ name }) => name === sequence.queue);
  if (!queue || sequence.running === 0) return undefined;
  const address = findAddress(queue, { ...sequence.options, activity: sequence.activity });
  if (address) {
    const { reason } = address;
    return { level: levelOf(reason), reason, isUnserved: nobodyServes(reason) };
  }
  const inGroup = queue.groupFindings.find(({ group }) => group === sequence.options.group?.key);
  if (inGroup) return { level: inGroup.level, reason: inGroup.reason };
  if (queue.workers === 0 && queue.silentWorkers > 0)
    return { level: "stuck", reason: "WORKERS_SILENT", isUnserved: true };
  return sequence.options.group && queue.unreadGroups ? { level: "held", reason: "may wait in its group" } : undefined;
}

export async function listSequences(client: Client, namespace: string, reading: Reading) {
  const listed = await collect(client.sequences.list({ namespace }));
  const sequences = listed.map((sequence) => ({ ...sequence, hindrance: hindranceOf(sequence, reading) }));
  return { sequences, refreshMs: reading.refreshMs };
}

export async function readSequence(client: Client, namespace: string, name: string, reading: Reading) {
  const sequence = await client.sequences.describe(name, { namespace });
  const first = sequence.blocked.slice(0, BLOCKED_ERRORS_READ);
  const tasks = await inParallel(first, ({ taskId }) => findTask(client, namespace, taskId), REQUESTS_AT_ONCE);
  return {
    sequence: { ...sequence, hindrance: hindranceOf(sequence, reading) },
    blocked: sequence.blocked.map((item, at) => ({ ...item, error: tasks[at]?.error })),
    refreshMs: Math.max(reading.refreshMs, paceOf(first.length)),
  };
}
