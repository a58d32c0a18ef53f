import type { Context } from "../context.ts";
import { listEvents } from "../diagnosis/events.store.ts";
import { listNamespaces } from "../matching/queues.store.ts";
import { together } from "../parallel.ts";
import { isoTime } from "../protocol/clock.ts";
import type { ClusterEvent } from "../protocol/events.ts";
import { name } from "../protocol/fields.ts";
import { DAY, MINUTE } from "../protocol/limits.ts";
import type { DeploymentStatus } from "../protocol/queues.ts";
import type { Page } from "../protocol/tasks.ts";
import { validate } from "../protocol/validate.ts";
import { readTrouble } from "../table/trouble.store.ts";
import { isDraining, setDraining } from "../tasks/drain.store.ts";
import { readLastSweep } from "./sweep.store.ts";

const PAGE_SIZE = 200;

export async function ping(ctx: Context): Promise<void> {
  await isDraining(ctx.table);
}

export async function status(ctx: Context, own: string): Promise<DeploymentStatus> {
  const { table } = ctx;
  const [draining, sweep, used, trouble] = await together(
    isDraining(table),
    readLastSweep(table),
    listNamespaces(table),
    readTrouble(table),
  );
  const ifRecent = (at: number) => (ctx.now() - at < MINUTE ? isoTime(at) : undefined);
  const troubles = { throttledAt: ifRecent(trouble.throttledAt), cutOffAt: ifRecent(trouble.cutOffAt) };
  const known = new Set([...ctx.config.queues.map(({ namespace }) => namespace), ...used]);
  const namespaces = [...known].filter((namespace) => namespace === own || !ctx.isConfined).sort();
  const { deployment } = ctx.platform.resources;
  const lastSweepAt = sweep ? isoTime(sweep.finishedAt) : null;
  return { deployment, accepting: !draining, namespaces, lastSweepAt, ...troubles, now: isoTime(ctx.now()) };
}

export async function drain(ctx: Context, draining: boolean): Promise<void> {
  await setDraining(ctx.table, draining);
  ctx.log.warn(draining ? "Draining: new tasks are refused" : "Undrained: new tasks are accepted");
}

/** By default, those of the last day. */
export async function recentEvents(ctx: Context, namespace: string, since?: number, cursor?: string) {
  const after = validate(name.optional(), cursor, "cursor");
  const page = { since: since ?? ctx.now() - DAY, after, limit: PAGE_SIZE };
  const { events, last } = await listEvents(ctx.table, namespace, page);
  const items = events.map(({ id, type, time, detail }) => ({ id, type, time: isoTime(time), detail }));
  return { items, cursor: last } satisfies Page<ClusterEvent>;
}
