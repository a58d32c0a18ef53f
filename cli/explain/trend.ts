import { MINUTE } from "../../shared/protocol/limits.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import { perSecond, span } from "../output/words.ts";

/** How a backlog's size changed between an earlier reading and the present one. */
export interface Trend {
  from: number;
  to: number;
  overMs: number;
}

/** Below this, the rate rests on too few starts: filling the slots once would pass for a pace. */
const FORECAST_FROM_PER_SECOND = 1;

/** Says where a backlog is heading: from `trend` where it was watched, and otherwise from the queue's average rates. */
export function outlook(queue: QueueDescription, trend?: Trend): string {
  return trend ? watchedOutlook(trend) : averageOutlook(queue);
}

function watchedOutlook({ from, to, overMs }: Trend): string {
  if (from === to) return `The queue's backlog has stayed at ${to} for ${span(overMs)}.`;
  return `The queue's backlog has ${to < from ? "fallen" : "grown"} from ${from} to ${to} in ${span(overMs)}.`;
}

function averageOutlook({ rates: { added, dispatched }, backlog }: QueueDescription): string {
  if (dispatched === 0) return "No task has started on the queue in about a minute.";
  const flow = `Averaged over the last minute, tasks arrive at ${perSecond(added)} and start at ${perSecond(dispatched)}`;
  if (dispatched < FORECAST_FROM_PER_SECOND) return `${flow}.`;
  const clearsAt = (rate: number) => `the backlog clears in ${span((backlog.size / rate) * 1000)}`;
  // A burst stays in the average for a minute, while the backlog that it made may be falling fast.
  if (backlog.oldestAgeMs < MINUTE) return `${flow}; if no more arrive, ${clearsAt(dispatched)}.`;
  if (added >= dispatched) return `${flow}, so on that average the backlog is not shrinking.`;
  return `${flow}; at that pace ${clearsAt(dispatched - added)}.`;
}
