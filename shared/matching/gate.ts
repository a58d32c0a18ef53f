import type { Context } from "../context.ts";
import { randomId } from "../protocol/ids.ts";
import { SECOND } from "../protocol/limits.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import {
  abandonGate,
  type GateRef,
  type HeldGate,
  leaveGate,
  type PassRequest,
  renewGate,
  requestPass,
} from "./gates.store.ts";
import { type PassResult, runPass } from "./pass.ts";

const SHORTEST_LEASE_MS = 3 * SECOND;

/** How many passes an invocation runs in a row. A caller waits while its invocation matches for others. */
export const passesAllowed = (ctx: Context): number => (ctx.invocation.isDispatch ? 100 : 4);

/**
 * Long enough for one pass, so that slow calls do not make every matcher think that the holder has died. It ends with the
 * invocation at the latest: one stalled call would otherwise let a holder that dies block the partition for minutes.
 */
function leaseEnd(ctx: Context): number {
  const wantedMs = Math.max(SHORTEST_LEASE_MS, ctx.timeFor());
  return Math.ceil(ctx.now() + Math.min(wantedMs, ctx.invocation.remainingMs()));
}

/** Workers that the last pass left with room have to wait for the next one anyway, so they take part in it. */
function withSpareOf(last: PassResult | undefined, gate: HeldGate): HeldGate {
  const spareIds = last?.spare.map(({ id }) => id) ?? [];
  return { ...gate, workerIds: [...new Set([...gate.workerIds, ...spareIds])] };
}

/** Has the dispatch function serve a request that this invocation cannot. */
export function leaveToDispatch(ctx: Context, queue: QueueRef, { workerIds, moreVacancies }: PassRequest): void {
  ctx.wakeups.findWork(queue, workerIds);
  if (moreVacancies) ctx.wakeups.findWorkers(queue);
}

/**
 * Asks for a pass at one gate and, if the gate is free, runs passes for as long as anybody asks. Gives no results where
 * somebody else holds the gate, and so will run the pass.
 */
export async function passAtGate(ctx: Context, ref: GateRef, request: PassRequest): Promise<PassResult[]> {
  const results: PassResult[] = [];
  let gate = await requestPass(ctx.table, ref, request, { holder: randomId(ctx.random, 12), until: leaseEnd(ctx) });
  try {
    while (gate) {
      const result = await runPass(ctx, withSpareOf(results.at(-1), gate));
      results.push(result);
      gate = { ...gate, time: result.time, leader: result.leader, lapseAt: result.lapseAt };
      if (await leaveGate(ctx.table, gate)) break;
      gate = await renewGate(ctx.table, gate, leaseEnd(ctx));
      // Workers that were left with room go on to their other queues only once this returns, so they must not wait long.
      const keepsWorkersIdle = results.slice(0, -1).some(({ spare }) => spare.length > 0);
      if (gate && (keepsWorkersIdle || results.length >= passesAllowed(ctx) || !ctx.hasTime())) {
        await abandonGate(ctx.table, gate);
        leaveToDispatch(ctx, gate, gate);
        break;
      }
    }
    return results;
  } catch (error) {
    const held = gate;
    if (held) await ctx.attempt("leave a gate", () => abandonGate(ctx.table, held));
    throw error;
  }
}
