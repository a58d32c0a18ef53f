import type { Context } from "../context.ts";
import { withdrawing } from "../effects/effect.ts";
import { inParallel } from "../parallel.ts";
import { groupBy, rotated } from "../protocol/collections.ts";
import { serves } from "../protocol/offers.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import { addressId, addressOf, queueId } from "../tasks/address.rules.ts";
import { allWritten, type Change, type Written } from "../tasks/writes.ts";
import { readReadableWorkers } from "../workers/readable.ts";
import { inEveryList, inEveryPool, inPool, type Member } from "../workers/rosters.store.ts";
import { type Claimant, isVacant, type Profile, roomFor, roomOf, type Worker } from "../workers/worker.rules.ts";
import { isOpen } from "./address.rules.ts";
import {
  type Capacity,
  capacityOf,
  couldStart,
  deal,
  needOf,
  type Restraints,
  restraintsOf,
} from "./admission.rules.ts";
import { assign } from "./assign.ts";
import { laneOf, mayOvertake, priorityOf } from "./backlog.rules.ts";
import { addressIn, type QueueView } from "./queues.store.ts";

/** How many workers are read for the tasks of one address, at the least. */
const FEWEST_READ = 4;
const FEW_QUEUES = 4;

/** What has to be known of a queue to start or park tasks on it. */
export interface QueueSnapshot {
  view: QueueView;
  /** Workers that probably have room. */
  vacant: Profile[];
}

/** `unmatched` are the tasks that found no slot, in the order given. */
type Matched = Written & { unmatched: Change[] };

type Newcomer = Extract<Claimant, { from: "sync" }>;

/** Deals tasks out to the workers that admit them, and starts them. */
async function startOn(
  ctx: Context,
  capacities: Capacity[],
  changes: Change[],
  restraints: Restraints,
  claimant: Newcomer,
) {
  const dealt: { change: Change; worker: Profile; isTrial: boolean }[] = [];
  let pool = capacities;
  for (const change of changes) {
    const taken = deal(needOf(change.next), restraints, pool);
    if (!taken) continue;
    dealt.push({ change, worker: taken.worker, isTrial: taken.isTrial });
    pool = taken.pool;
  }
  const hands = groupBy(dealt, ({ worker }) => worker.id);
  const results = await inParallel(hands, async (hand) => {
    const { worker } = hand[0];
    return { worker, ...(await assign(ctx, worker, hand, claimant)) };
  });

  const refused = new Set(results.flatMap((result) => result.refused));
  const handed = new Set(dealt.map(({ change }) => change).filter((change) => !refused.has(change)));
  const filled = results.filter(({ full }) => full).map(({ worker }) => worker);
  return { ...allWritten(results), unmatched: changes.filter((change) => !handed.has(change)), filled };
}

/** The vacant workers that could take one of the tasks. */
function worthConsidering(vacant: readonly Profile[], changes: readonly Change[], { leaveFree }: Newcomer): Profile[] {
  const addresses = groupBy(changes, ({ next }) => addressId(addressOf(next))).map(([{ next }]) => addressOf(next));
  return vacant.filter(
    (worker) => worker.concurrency > leaveFree && addresses.some((address) => serves(worker, address)),
  );
}

/** A few of the candidates for each address, so that what is read follows the tasks and not the pool. */
function worthReading(candidates: readonly Profile[], changes: readonly Change[]): Profile[] {
  const chosen = groupBy(changes, ({ next }) => addressId(addressOf(next))).flatMap((group) => {
    const compatible = candidates.filter((worker) => serves(worker, addressOf(group[0].next)));
    return compatible.slice(0, Math.max(FEWEST_READ, group.length));
  });
  return [...new Set(chosen)];
}

/** The vacancies to withdraw of workers that are full. Those of a worker with many queues are left until they are found. */
function vacanciesOf(workers: readonly Profile[], queue: QueueRef): Member[] {
  return workers.flatMap((worker) =>
    inEveryList(worker.queues.length <= FEW_QUEUES ? inEveryPool([worker]) : inPool([worker], queue)),
  );
}

/** The vacancies to withdraw of workers that have room, but no free unit of a resource that these tasks need. */
function vacanciesWithoutUnits(workers: readonly Worker[], changes: readonly Change[], now: number): Member[] {
  const needed = new Set(changes.flatMap(({ next }) => Object.keys(next.options.needs ?? {})));
  const queue = changes[0]?.next.queue ?? "";
  return workers.flatMap((worker) =>
    Object.keys(worker.resources ?? {})
      .filter((resource) => needed.has(resource) && roomOf(worker, now) > 0 && !isVacant(worker, resource, now))
      .map((resource) => ({ worker, queue, resource })),
  );
}

/** Hands ready tasks of one queue straight to free slots. */
export async function syncMatch(ctx: Context, { view, vacant }: QueueSnapshot, changes: Change[]): Promise<Matched> {
  // A queue's start times and permits are given out by passes, so where it has such a limit a newcomer gets none.
  const restraints = restraintsOf(view, { starts: view.rateLimit && 0, permits: view.config.concurrency && 0 });
  const addressFor = ({ next }: Change) => addressIn(view, addressOf(next))?.doc;
  const eligible = changes
    .filter(({ next }) => couldStart(laneOf(next), restraints))
    .filter((change) => mayOvertake(change.next, addressFor(change)?.openedAt, view.config, ctx.now()))
    .sort((a, b) => priorityOf(a.next) - priorityOf(b.next));
  const behindBacklog = eligible.map(addressFor).some((address) => address && isOpen(address));
  const claimant = { from: "sync", leaveFree: behindBacklog ? 1 : 0 } as const;
  const suitable = worthConsidering(vacant, eligible, claimant);
  const candidates = rotated(suitable, ctx.memory.nextTurn(queueId(view), ctx.random, eligible.length));

  // The usual case is one task and an idle worker, and the reservation's own condition is the only look that it needs.
  const only = eligible.length === 1 && !behindBacklog ? eligible.map(({ next }) => needOf(next))[0] : undefined;
  const guesses = only && !only.needs ? candidates.filter(({ id }) => !only.avoid?.includes(id)).slice(0, 1) : [];
  const assumed = guesses.map((worker) => ({ worker, live: true, reachable: true, room: 1, hasSuspect: false }));
  const guessed = await startOn(ctx, assumed, eligible, restraints, claimant);

  // A guess that was refused although it has room may be quarantined, and due for a trial.
  const toRead = worthReading(
    candidates.filter((worker) => !guessed.filled.includes(worker)),
    guessed.unmatched,
  );
  const ids = toRead.map(({ id }) => id);
  const { workers } = await readReadableWorkers(ctx, ids);
  const now = ctx.now();
  const capacities = workers.map((worker) => ({ ...capacityOf(worker, now), room: roomFor(worker, claimant, now) }));
  const matched = await startOn(ctx, capacities, guessed.unmatched, restraints, claimant);

  const outdated = toRead.filter(({ id }) => !workers.some((worker) => worker.id === id && roomOf(worker, now) > 0));
  const ofFull = vacanciesOf([...guessed.filled, ...matched.filled, ...outdated], view);
  const withoutUnits = vacanciesWithoutUnits(workers, eligible, now).filter(
    ({ worker }) => !matched.filled.includes(worker),
  );
  const { saved, effects } = allWritten([guessed, matched]);
  const handed = new Set(eligible.filter((change) => !matched.unmatched.includes(change)));
  return {
    saved,
    effects: [...effects, ...withdrawing([...ofFull, ...withoutUnits])],
    unmatched: changes.filter((change) => !handed.has(change)),
  };
}
