import { sumOf } from "../../shared/protocol/collections.ts";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import type { Trend } from "../explain/trend.ts";

const HISTORY_MS = 15 * MINUTE;
const TREND_MS = 30 * SECOND;
/** A turn by less than this share of the backlog's recent range is noise, and not a new direction. */
const NOISE = 0.1;

export interface Figures {
  backlog: number;
  added: number;
  dispatched: number;
}

/** The figures of every queue at one reading. */
export interface Sample {
  time: number;
  byQueue: Map<string, Figures>;
}

/** The average takes a minute to fall after a pause, but a paused queue is known to start nothing. */
export const startRate = ({ paused, rates }: QueueDescription): number => (paused ? 0 : rates.dispatched);

export function withSample(samples: Sample[], time: number, queues: QueueDescription[]): Sample[] {
  const figures = (queue: QueueDescription) => ({
    backlog: queue.backlog.size,
    added: queue.rates.added,
    dispatched: startRate(queue),
  });
  const kept = samples.filter((sample) => sample.time > time - HISTORY_MS && sample.time < time);
  return [...kept, { time, byQueue: new Map(queues.map((queue) => [queue.name, figures(queue)])) }];
}

/** One queue's figures over time, or the sums of all. */
export function seriesOf(samples: Sample[], queue?: string): (Figures & { time: number })[] {
  return samples.map(({ time, byQueue }) => {
    const chosen = queue === undefined ? [...byQueue.values()] : [byQueue.get(queue)];
    const sum = (figure: keyof Figures) => sumOf(chosen, (figures) => figures?.[figure] ?? 0);
    return { time, backlog: sum("backlog"), added: sum("added"), dispatched: sum("dispatched") };
  });
}

/** How a backlog has moved since its latest peak or trough. Undefined until there are two recent readings. */
export function trendOf(series: { time: number; backlog: number }[]): Trend | undefined {
  const now = series.at(-1);
  const recent = series.filter(({ time }) => now && time >= now.time - TREND_MS);
  if (!now || recent.length < 2) return undefined;
  const sizes = recent.map(({ backlog }) => backlog);
  const [lowest, highest] = [Math.min(...sizes), Math.max(...sizes)];
  const turn = recent.findLast(
    ({ backlog }) =>
      (backlog === lowest || backlog === highest) && Math.abs(backlog - now.backlog) > NOISE * (highest - lowest),
  );
  const start = turn ?? recent[0] ?? now;
  return { from: start.backlog, to: now.backlog, overMs: now.time - start.time };
}
