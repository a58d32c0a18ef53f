// What a pass has to know about tasks with affinity: which workers are warm for their keys, and whether one that is not in
// the pass would suit them better than those that are.

import type { Context } from "../context.ts";
import { inParallel } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import { MINUTE, SECOND } from "../protocol/limits.ts";
import { serves } from "../protocol/offers.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import { readReadableWorkers } from "../workers/readable.ts";
import { likelyVacant } from "../workers/vacancies.ts";
import { readWarmWorkers, warmList } from "../workers/warm-workers.ts";
import { keysIn } from "../workers/warmth.rules.ts";
import { isSpokenFor, roomOf, type Worker } from "../workers/worker.rules.ts";
import { affinityNeed, type Capacity, capacityOf, suitedTo } from "./admission.rules.ts";
import type { Pointer } from "./backlog.store.ts";
import type { HeldGate } from "./gates.store.ts";
import { type LaneHead, readOn } from "./lanes.ts";

/** By key, the warm workers that a pass has read. */
export type WarmWorkers = Map<string, readonly Worker[]>;

/** For this long, a container remembers that the warm workers of a key were all busy. */
const REMEMBERED_MS = 3 * SECOND;
/** By then a pointer has been written, so a worker that gets room later finds it. */
const WRITTEN_MS = SECOND / 2;

/** A warm worker that gets room runs a pass itself. So once all have been seen busy, only a newer task needs another look. */
async function warmWorkersFor(
  ctx: Context,
  queue: QueueRef,
  key: string,
  newestAt: number,
): Promise<readonly Worker[]> {
  const list = warmList(queue, key);
  const now = ctx.now();
  const known = ctx.memory.busyWarm.get(list);
  if (known && now - known.readAt < REMEMBERED_MS && newestAt + WRITTEN_MS < known.readAt) return known.workers;
  const workers = await readWarmWorkers(ctx, queue, key);
  const areAllBusy = workers.length > 0 && workers.every((worker) => roomOf(worker, now) === 0);
  if (areAllBusy) ctx.memory.busyWarm.set(list, { readAt: now, workers });
  return workers;
}

const wishing = (heads: readonly LaneHead[]) => heads.flatMap(({ pointers }) => pointers).filter(({ wish }) => wish);
const keyOf = ({ wish }: Pointer) => wish?.key ?? "";

/** The warm workers that are not in the pass. A task may wait for them, but none can be given anything. */
export function absentAmong(warm: WarmWorkers, takers: readonly Worker[], now: number): Capacity[] {
  const absent = [...warm.values()].flat().filter(({ id }) => !takers.some((taker) => taker.id === id));
  return groupBy(absent, ({ id }) => id).map(([worker]) => ({ ...capacityOf(worker, now), room: 0 }));
}

/** Whether some taker could take fewer of a head's tasks than were first read for it, because they wait for others. */
function isShort(
  head: LaneHead,
  wanted: number,
  takers: readonly Capacity[],
  absent: readonly Capacity[],
  now: number,
) {
  const pool = [...takers, ...absent];
  const suited = head.pointers.map(({ wish, avoid }) =>
    suitedTo({ ...head.address, lane: head.lane, avoid, ...affinityNeed(wish, now) }, pool),
  );
  const countFor = (taker: Capacity) => suited.filter((some) => some.includes(taker)).length;
  return head.more && takers.some((taker) => serves(taker.worker, head.address) && countFor(taker) < wanted);
}

/** A pass reads past this many waiting tasks of a lane at the most. Where there are more, the first ones stop waiting. */
const MOST_WAITING = 256;

function withWaitsOver(head: LaneHead, count: number): LaneHead {
  const pointers = head.pointers.map((pointer, at) =>
    pointer.wish && at < count ? { ...pointer, wish: { ...pointer.wish, until: 0 } } : pointer,
  );
  return { ...head, pointers };
}

/** Reads the warm workers of the heads' keys into `warm`, and reads on past the tasks that wait for those. */
export async function allowForAffinity(
  ctx: Context,
  queue: QueueRef,
  firstHeads: readonly LaneHead[],
  takers: readonly Worker[],
  warm: WarmWorkers,
): Promise<LaneHead[]> {
  for (let heads = [...firstHeads]; ; ) {
    const unknown = wishing(heads).filter((pointer) => !warm.has(keyOf(pointer)));
    await inParallel(groupBy(unknown, keyOf), async (pointers) => {
      const key = keyOf(pointers[0]);
      warm.set(key, await warmWorkersFor(ctx, queue, key, Math.max(...pointers.map(({ since }) => since))));
    });
    if (warm.size === 0 || !ctx.hasTime()) return heads;

    const now = ctx.now();
    const present = takers.map((worker) => capacityOf(worker, now));
    const absent = absentAmong(warm, takers, now);
    const wanted = (at: number) => (firstHeads[at]?.pointers.length ?? 0) - 1;
    const short = heads.filter((head, at) => isShort(head, wanted(at), present, absent, now));
    const readable = short.filter(({ pointers }) => pointers.length < MOST_WAITING);
    if (readable.length === 0)
      return heads.map((head, at) => (short.includes(head) ? withWaitsOver(head, wanted(at)) : head));
    const further = ({ pointers: { length } }: LaneHead) => Math.min(2 * length, MOST_WAITING - length);
    heads = await inParallel(heads, async (head) =>
      readable.includes(head) ? readOn(ctx, head, further(head)) : head,
    );
  }
}

const hasRoomForKey = ({ warm, warmKeys = 1 }: Worker, now: number) => keysIn(warm, now).length < warmKeys;

/** Vacant workers that could take a key on without giving one up. */
async function findUnused(ctx: Context, queue: QueueRef, cold: readonly Pointer[]): Promise<Worker[]> {
  const vacant = await likelyVacant(
    ctx,
    queue,
    cold.map(({ address }) => address),
  );
  const { workers } = await readReadableWorkers(
    ctx,
    vacant.map(({ id }) => id),
  );
  return workers.filter((worker) => hasRoomForKey(worker, ctx.now()));
}

/**
 * The workers outside a pass that should be in it: those that are free and warm for one of its tasks and, where a task
 * would push out another's key, those with room for a key. `picks` is what the pass would do without them.
 */
export async function betterWorkers(
  ctx: Context,
  queue: QueueRef,
  { heads, takers, warm }: { heads: readonly LaneHead[]; takers: readonly Worker[]; warm: WarmWorkers },
  picks: readonly { pointer: Pointer; worker: { id: string } }[],
): Promise<Worker[]> {
  const now = ctx.now();
  const takerOf = (pointer: Pointer) =>
    takers.find(({ id }) => id === picks.find((pick) => pick.pointer === pointer)?.worker.id);
  const isWarmFor = (pointer: Pointer, worker?: Worker) => worker && keysIn(worker.warm, now).includes(keyOf(pointer));
  const unsuited = wishing(heads).filter((pointer) => !isWarmFor(pointer, takerOf(pointer)));

  const invited: Worker[] = [];
  /** Invites one of the candidates for each pointer, and gives the pointers for which none is left. */
  const invite = (pointers: readonly Pointer[], candidatesFor: (pointer: Pointer) => readonly Worker[]) =>
    pointers.filter((pointer) => {
      const isNew = ({ id }: Worker) => ![...takers, ...invited].some((other) => other.id === id);
      const isFree = (worker: Worker) => roomOf(worker, now) > 0 && serves(worker, pointer.address);
      const free = candidatesFor(pointer).filter(
        (worker) => isNew(worker) && isFree(worker) && !pointer.avoid?.includes(worker.id),
      );
      const worker = free.find((one) => !isSpokenFor(one, queue.queue, now));
      // One that is held for a queue which it ranks higher looks there first.
      if (!worker)
        for (const {
          id,
          queues: [first = ""],
        } of free)
          ctx.wakeups.findWork({ ...queue, queue: first }, [id]);
      if (worker) invited.push(worker);
      return !worker;
    });

  const withoutWarm = invite(unsuited, (pointer) => warm.get(keyOf(pointer)) ?? []);
  const displacing = withoutWarm.filter((pointer) => {
    const taker = takerOf(pointer);
    const isAloneThere = picks.filter(({ worker }) => worker.id === taker?.id).length === 1;
    return taker && !(hasRoomForKey(taker, now) && isAloneThere);
  });
  const unused = displacing.length > 0 ? await findUnused(ctx, queue, displacing) : [];
  invite(displacing, () => unused);
  return invited;
}

/** A wait that ends later than this is left to a later pass, which the address's checks bring. */
const FURTHEST_WAKE_UP_MS = 5 * MINUTE;

/** Has workers found for the queue when a wait ends, unless that is to happen by then anyway. Gives the time that is expected. */
export function wakeAtLapse(ctx: Context, gate: HeldGate, lapseAt: number | undefined): number | undefined {
  const now = ctx.now();
  const expectedAt = gate.lapseAt !== undefined && gate.lapseAt > now ? gate.lapseAt : undefined;
  if (lapseAt === undefined || lapseAt >= (expectedAt ?? now + FURTHEST_WAKE_UP_MS)) return expectedAt;
  ctx.wakeups.findWorkersAt(gate, lapseAt);
  return lapseAt;
}
