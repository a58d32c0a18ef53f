import type { Client, QueueMinute } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { groupBy, sumOf } from "../../shared/protocol/collections.ts";
import { fields, name, oneOf } from "../../shared/protocol/fields.ts";
import { DAY, MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { collect, REQUESTS_AT_ONCE } from "../output/listing.ts";
import { paceOf } from "./pace.ts";
import { DEFAULT_SPAN, SPAN_NAMES, SPANS } from "./spans.ts";

const SHORTEST_REFRESH_MS = 5 * SECOND;
/** A chart has one point a minute, so it is read this much less often than the figures beside it. */
const LEISURE = 4;

const request = fields({ queue: name.optional(), span: oneOf(SPAN_NAMES).default(DEFAULT_SPAN) });

/** One minute of one queue, or of several together. Their percentiles cannot be added up, so only one queue has them. */
function pointOf(minutes: [QueueMinute, ...QueueMinute[]]) {
  const [{ at }] = minutes;
  const only = minutes.length === 1 ? minutes[0] : undefined;
  const sum = (figure: "backlog" | "started" | "completed" | "failed" | "retried") =>
    sumOf(minutes, (minute) => minute[figure] ?? 0);
  return {
    time: Date.parse(at),
    incomplete: minutes.some(({ incomplete }) => incomplete),
    backlog: minutes.some(({ backlog }) => backlog === null) ? null : sum("backlog"),
    started: sum("started"),
    completed: sum("completed"),
    failed: sum("failed"),
    retried: sum("retried"),
    waitP50: only?.waitMs?.p50 ?? null,
    waitP95: only?.waitMs?.p95 ?? null,
    runP50: only?.runMs?.p50 ?? null,
    runP95: only?.runMs?.p95 ?? null,
  };
}
export type Point = ReturnType<typeof pointOf>;

/** What the charts show: the history of one queue, or of all the namespace's together. */
export async function readHistory(client: Client, namespace: string, query: Record<string, string>) {
  const { queue, span } = validate(request, query, "page");
  const queues = queue === undefined ? await collect(client.queues.list({ namespace })) : [{ name: queue }];
  const read = ({ name }: { name: string }) => client.queues.history(name, { namespace, since: SPANS[span].ms });
  const histories = await inParallel(queues, read, REQUESTS_AT_ONCE);
  const minutes = groupBy(histories.flat(), ({ at }) => at);
  // The minute may have turned between two queues' readings.
  const points = minutes.filter((ofEach) => ofEach.length === queues.length).map(pointOf);
  const calls = queues.length * Math.ceil(Math.max(1, points.length * MINUTE) / DAY);
  return { points, spanMs: SPANS[span].ms, refreshMs: Math.max(SHORTEST_REFRESH_MS, paceOf(LEISURE * calls)) };
}
