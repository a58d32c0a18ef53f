import { groupId, groupOf } from "../../../shared/features/groups/group.rules.ts";
import { priorityOf } from "../../../shared/matching/backlog.rules.ts";
import { MINUTE } from "../../../shared/protocol/limits.ts";
import { queueId } from "../../../shared/tasks/address.rules.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import type { World } from "../world/index.ts";
import { BrokenPromise } from "./broken.ts";
import type { Groups } from "./groups.ts";
import { type Entry, invocationOf, type Ledger, offers, owedBy, serves, tokensOf } from "./ledger.ts";
import type { QueueLimits } from "./queue-limits.ts";
import { isOpen, type Standing, SUSPECT_LOSSES } from "./standing.ts";

/** Well under the 5 s of an address's first check, which would otherwise hide a lost wake-up. */
const PROMPT_MS = 2500;
const LOOK_EVERY_MS = 250;
/**
 * Where calls are slow, a worker may also spend this many calls in a row at each queue that it looks at, down to the
 * task's: about ten for the pass that is under way at the gate, and ten for its own.
 */
const CALLS_PER_QUEUE = 20;

/** A message that a dead function held comes back after five minutes at most, and the sweep comes every minute. */
export const RECOVERY_MS = 6 * MINUTE;
/**
 * A task that parks this long after a fault has its own wake-ups, and need not wait for that recovery. By then late
 * messages have arrived (40 s at most), and the lease (30 s) of a worker that died has lapsed.
 */
export const SETTLE_MS = MINUTE;

/** What promptness makes allowance for. */
export interface Allowance {
  /** When the last fault ended: minus infinity if there was none, and infinity while one lasts. */
  healedAt(): number;
  /** The longest round trip of a call, where calls are slow. */
  slowCallMs: number;
  /** How far a clock may be off, either way. */
  skewMs: number;
}

/** How long something prompt may take, if it needs so many calls in a row. */
export const promptMsFor = ({ skewMs, slowCallMs }: Allowance, calls: number) =>
  PROMPT_MS + 2 * skewMs + calls * slowCallMs;

/** Whether a fault may be the cause of a wait that has lasted `promptMs`. */
export const isRecovering = (world: World, allowance: Allowance, promptMs: number) =>
  world.now < allowance.healedAt() + RECOVERY_MS + promptMs;

const hasRoom = (worker?: Entry) =>
  isOpen(worker) && !worker.item.probe && tokensOf(worker).length < worker.doc.concurrency;

/** No parked task may sit beside a free compatible slot, except during a fault and the recovery from it. */
export function watchPromptness(
  world: World,
  ledger: Ledger,
  standing: Standing,
  queueLimits: QueueLimits,
  allowance: Allowance,
): void {
  const promptMs = PROMPT_MS + 2 * allowance.skewMs;
  const roomSince = new Map<string, number>();
  const lastStarts = new Map<string, number>();
  /** When each task was last seen to have a reason not to take each worker's free slot. */
  const barredAt = new Map<string, number>();
  /** When each worker last took a parked task, by the partition and the priority of that task. */
  const takenAt = new Map<string, Map<number, number>>();
  /** When each worker last took a parked task from each of its queues. */
  const servedAt = new Map<string, number>();
  let looking = false;

  // A queue's permits are shared by its workers, so a start on any of them takes what a waiting task could have had.
  const sourceOf = (worker: string, task: Task) =>
    `${queueLimits.capOf(task) === undefined ? worker : "any"} ${queueId(task)} ${task.status.pointer.partition}`;
  // Handlers that end at once can keep a worker from ever being full, though each pass gives away all the room that it
  // finds. A task that stands behind those that they start rightly waits through such passes.
  const outrankedAt = ({ id, queues }: Entry["doc"], task: Task) => {
    const taken = [...(takenAt.get(sourceOf(id, task)) ?? [])];
    const inQueue = taken.filter(([priority]) => priority <= priorityOf(task)).map(([, at]) => at);
    const inBetterQueues = queues
      .slice(0, queues.indexOf(task.queue))
      .map((queue) => servedAt.get(`${id} ${queue}`) ?? 0);
    return Math.max(0, ...inQueue, ...inBetterQueues);
  };

  // A worker finds a retry that no longer avoids it at its next heartbeat.
  const avoidedLately = (task: Task) =>
    standing.avoided(task, world.now - world.config.workerLease / 3 - allowance.skewMs);
  const isBarred = (task: Task, worker: Entry) =>
    !standing.hasRoomFor(worker, task) ||
    standing.isKeptFrom(worker, task) ||
    standing.awaitsWarmer(worker, task, world.now - allowance.skewMs) ||
    standing.preferredTo(worker, task, world.now - allowance.skewMs, avoidedLately(task)).length > 0;

  const look = () => {
    const parked = [...ledger.unfinished.values()].filter(
      ({ doc: { status } }) => status.state === "parked" && !status.forGroup,
    );
    looking = parked.length > 0 && roomSince.size > 0;
    let healedAt: number | undefined;
    for (const { doc: task, at } of parked) {
      const { paused, rateLimit, since } = ledger.restraint(task);
      if (paused || task.losses >= SUSPECT_LOSSES) continue;
      // A start time that went unused may have cost one more interval.
      const pacedAt = rateLimit ? (lastStarts.get(queueId(task)) ?? 0) + 2000 / rateLimit.perSecond : 0;
      const allowedAt = Math.max(pacedAt, queueLimits.lastFullAt(task));
      for (const [id, free] of roomSince) {
        const entry = ledger.worker(id);
        const { doc: worker, item } = entry;
        if (!serves(worker, task) || !offers(worker, task)) continue;
        const pair = `${id} ${task.id}`;
        if (isBarred(task, entry)) barredAt.set(pair, world.now);
        const waited =
          world.now - Math.max(at, free, since, allowedAt, barredAt.get(pair) ?? 0, outrankedAt(worker, task));
        if (waited <= promptMs || Number(item.leaseUntil.N) <= world.now) continue;
        const queuesLookedAt = worker.queues.indexOf(task.queue) + 1;
        if (waited <= promptMs + queuesLookedAt * CALLS_PER_QUEUE * allowance.slowCallMs) continue;
        healedAt ??= allowance.healedAt();
        if (task.status.since < healedAt + SETTLE_MS && world.now < healedAt + RECOVERY_MS + promptMs) continue;
        world.fail(
          new BrokenPromise(5, `task ${task.id} has been parked for ${waited} ms beside a free slot of ${id}`),
        );
        return;
      }
    }
    if (looking) world.timeline.after(LOOK_EVERY_MS, look);
  };

  ledger.listeners.push(({ kind, before, after, call }) => {
    if (kind === "W" && !hasRoom(after)) roomSince.delete(before?.doc.id);
    else if (kind === "W" && !hasRoom(before)) roomSince.set(after.doc.id, world.now);
    // Slow calls can keep a worker busy without ever filling it, so there its wait counts from the last task it got.
    const wasGivenTask = kind === "W" && tokensOf(after).length > tokensOf(before).length;
    if (allowance.slowCallMs > 0 && wasGivenTask && hasRoom(after)) roomSince.set(after.doc.id, world.now);
    // A report hands on its task's permit, and starts its children, before it looks for work. `watchLines` and `Forks`
    // bound those steps, and the wait counts from their end.
    const hasForked = before && owedBy(before.doc, "advanceFork").length > 0 && !after?.doc.outbox;
    if (allowance.slowCallMs > 0 && (kind === "GR" || hasForked)) {
      const reporter = JSON.parse(invocationOf(world, call)?.event ?? "{}").args?.worker;
      if (roomSince.has(reporter)) roomSince.set(reporter, world.now);
    }
    const { status } = after?.doc ?? {};
    if (status?.state === "running") {
      lastStarts.set(queueId(after.doc), Math.max(status.since, lastStarts.get(queueId(after.doc)) ?? 0));
    }
    if (status?.state === "running" && before?.doc.status?.state === "parked" && !before.doc.status.forGroup) {
      servedAt.set(`${status.worker} ${after.doc.queue}`, world.now);
      const source = sourceOf(status.worker, before.doc);
      takenAt.set(source, (takenAt.get(source) ?? new Map()).set(priorityOf(before.doc), world.now));
    }
    if (looking || (kind !== "W" && kind !== "T")) return;
    looking = true;
    world.timeline.after(LOOK_EVERY_MS, look);
  });
}

/** Where calls are slow, handing a permit on may take this many in a row, for two callers that contend. */
const CALLS_PER_PERMIT = 30;

/** No task may stay in the line of a group that has a permit for it, except during a fault and the recovery from it. */
export function watchLines(world: World, ledger: Ledger, groups: Groups, allowance: Allowance): void {
  const promptMs = promptMsFor(allowance, CALLS_PER_PERMIT);
  /** For each group, since when it has had a permit for a waiting task and granted none. */
  let freeSince = new Map<string, number>();
  let looking = false;

  const look = () => {
    const inLine = [...ledger.unfinished.values()].map(({ doc }) => doc).filter(({ status }) => status.forGroup);
    const admissible = inLine.filter((task) => !groups.obstacle(task, world.now));
    const ids = admissible.map((task) => groupId(groupOf(task)));
    freeSince = new Map(ids.map((id) => [id, freeSince.get(id) ?? world.now]));
    for (const [id, since] of freeSince) {
      const waited = world.now - since;
      if (waited <= promptMs) continue;
      // A permit that a fault has stranded also holds up the tasks that come later.
      if (isRecovering(world, allowance, promptMs)) freeSince.delete(id);
      else {
        const task = admissible[ids.indexOf(id)];
        world.fail(new BrokenPromise(5, `task ${task.id} has waited for ${waited} ms beside a free permit`));
      }
    }
    looking = inLine.length > 0;
    if (looking) world.timeline.after(LOOK_EVERY_MS, look);
  };

  ledger.listeners.push(({ kind, before, after }) => {
    if (kind !== "T" || !after?.doc.status) return;
    const { permit, status } = after.doc;
    if (permit && permit.id !== before?.doc.permit?.id) freeSince.delete(groupId(groupOf(after.doc)));
    if (looking || !status.forGroup) return;
    looking = true;
    world.timeline.after(LOOK_EVERY_MS, look);
  });
}
