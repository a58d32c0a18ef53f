import { groupBy, sumOf, upTo } from "../../protocol/collections.ts";
import { randomId } from "../../protocol/ids.ts";
import { type Address, startableLanes } from "../../rules/address.ts";
import { type QueueRef, queueId } from "../../rules/queue.ts";
import { type Profile, serves } from "../../rules/worker.ts";
import { EVERYONE, type GateRef, knock, leave, renew } from "../../store/gates.ts";
import { type QueueView, readQueue } from "../../store/queues.ts";
import type { Context } from "../context.ts";
import { closeAddress } from "../queues/addresses.ts";
import { choosePartition, peek } from "./partitions.ts";
import { type PassResult, runPass } from "./pass.ts";

/** Whom to find work for: these workers and, with `everyone`, the rest of the pool too. */
export interface Seekers {
  workers: readonly Profile[];
  everyone: boolean;
}

/** The open addresses that have work for any of the seekers. */
export function workFor(view: QueueView, { workers, everyone }: Seekers): Address[] {
  return view.addresses
    .map(({ doc }) => doc)
    .filter((address) => startableLanes(address, view).length > 0)
    .filter((address) => everyone || workers.some((worker) => serves(worker, address)));
}

/** Looks for workers for a queue's parked tasks, at the end of the invocation. */
export function seekWorkers(ctx: Context, queue: QueueRef): void {
  ctx.later(`match queue ${queueId(queue)}`, () => matchQueue(ctx, queue, { workers: [], everyone: true }));
}

/**
 * Looks for parked work for workers with room, at the end of the invocation: in each one's first queue, or in the one
 * that it ranks `after` a queue that had nothing more. `known` is a view from before the slots were freed.
 */
export function seekWork(
  ctx: Context,
  workers: readonly Profile[],
  { after, known }: { after?: string; known?: QueueView } = {},
): void {
  const onward = workers.flatMap((worker) => {
    const queue = worker.queues[after === undefined ? 0 : worker.queues.indexOf(after) + 1];
    return queue === undefined ? [] : [{ worker, namespace: worker.namespace, queue }];
  });
  for (const group of groupBy(onward, queueId)) {
    const seekers = { workers: group.map(({ worker }) => worker), everyone: false };
    const name = `match queue ${queueId(group[0])} for ${seekers.workers.map(({ id }) => id)}`;
    ctx.later(name, () => matchQueue(ctx, group[0], seekers, known));
  }
}

/** Runs passes at one gate for as long as anybody knocks. Empty where its holder has been left to do so. */
async function holdGate(ctx: Context, gate: GateRef, { workers, everyone }: Seekers): Promise<PassResult[]> {
  const results: PassResult[] = [];
  const wanting = [...workers.map(({ id }) => id), ...(everyone ? [EVERYONE] : [])];
  let turn = await knock(ctx.table, gate, randomId(ctx.random, 12), wanting);
  try {
    while (turn) {
      results.push(await runPass(ctx, turn));
      if (await leave(ctx.table, turn)) break;
      turn = await renew(ctx.table, turn);
      if (turn && (results.length >= ctx.invocation.passes || !ctx.hasTime())) {
        await leave(ctx.table, turn, { regardless: true });
        ctx.wakeups.match(gate, { workers: turn.wanting.filter((id) => id !== EVERYONE) });
        break;
      }
    }
  } catch (error) {
    const held = turn;
    if (held) await ctx.attempt("leave a gate", () => leave(ctx.table, held, { regardless: true }));
    throw error;
  }
  return results;
}

/** What one search of a queue has learnt so far. */
interface Search {
  /** Partitions whose rows gave the seekers nothing. */
  barren: Set<number>;
  /** By address, the partitions where tasks were left waiting. */
  left: Map<string, Set<number>>;
}

/** Closes the addresses that the passes emptied, and says who should go on looking in this queue. */
async function afterPasses(ctx: Context, results: PassResult[], partition: number, search: Search): Promise<Seekers> {
  const spare = [...new Map(results.flatMap((result) => result.spare).map((worker) => [worker.id, worker])).values()];
  const wantElsewhere = spare.length > 0 && !results.some((result) => result.throttled);
  const passed = new Set([...search.barren, partition]);
  let more = results.some((result) => result.more);
  let everyone = false;
  const read = results.flatMap((result) => result.read.map((entry) => ({ ...entry, view: result.view })));
  for (const readings of groupBy(read, ({ address }) => address.key.sk)) {
    const { address, emptied, view } = readings.at(-1) ?? readings[0];
    const left = search.left.get(address.key.sk) ?? new Set();
    search.left.set(address.key.sk, left);
    if (emptied) left.delete(partition);
    else left.add(partition);

    if (!emptied && !wantElsewhere) continue;
    if ((await peek(ctx, view, [address.doc], passed)).length > 0) more = true;
    else if (left.size === 0 && (await closeAddress(ctx, view, address))) everyone = true;
  }

  if (more || everyone) return { workers: spare, everyone };
  seekWork(ctx, spare, { after: results[0]?.view.queue });
  return { workers: [], everyone: false };
}

async function matchRounds(ctx: Context, queue: QueueRef, first: Seekers, known?: QueueView): Promise<void> {
  let seekers = first;
  const search: Search = { barren: new Set(), left: new Map() };
  const { barren } = search;
  for (let round = 0; seekers.everyone || seekers.workers.length > 0; round++) {
    if (round >= ctx.invocation.passes + barren.size || !ctx.hasTime()) {
      return ctx.wakeups.match(queue, { workers: seekers.workers.map(({ id }) => id) });
    }
    // An old view that shows work will do, since the pass reads again. One that shows none proves nothing.
    const trusted = round === 0 && known && workFor(known, seekers).length > 0;
    const view = trusted ? known : await readQueue(ctx.table, ctx.config, queue);
    const addresses = workFor(view, seekers);
    if (addresses.length === 0) return seekWork(ctx, seekers.workers, { after: queue.queue });

    const partitions = Math.max(...addresses.map((address) => address.partitions));
    const heads = partitions > 1 ? await peek(ctx, view, addresses, barren) : [];
    const slots = sumOf(seekers.workers, ({ concurrency }) => concurrency) || 1;
    // With no head anywhere, a pass on any partition finds the addresses empty, and they are closed.
    const partition =
      choosePartition(ctx, addresses, heads, slots) ?? upTo(partitions).find((at) => !barren.has(at)) ?? 0;

    const results = await holdGate(ctx, { namespace: queue.namespace, queue: queue.queue, partition }, seekers);
    const started = sumOf(results, (result) => result.started);
    if (started === 0) barren.add(partition);
    else if (round > 0 && partitions > 1) ctx.meter.add("CrossPartitionMatches", started, queue);
    seekers = await afterPasses(ctx, results, partition, search);
    if (seekers.everyone) barren.clear();
  }
}

/** Matches until the seekers are full or the queue has nothing for them. What cannot be done here is handed over. */
export async function matchQueue(ctx: Context, queue: QueueRef, seekers: Seekers, known?: QueueView): Promise<void> {
  try {
    await matchRounds(ctx, queue, seekers, known);
  } catch (error) {
    // The dispatch function's own message comes again, with a backoff.
    if (!ctx.invocation.redriven) ctx.wakeups.match(queue, { workers: seekers.workers.map(({ id }) => id) });
    throw error;
  }
}
