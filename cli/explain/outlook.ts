import { MINUTE } from "../../shared/protocol/limits.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import { perSecond, span } from "../output/words.ts";

/** Below this, the rate rests on too few starts: filling the slots once would pass for a pace. */
const FORECAST_FROM_PER_SECOND = 1;

/** Says where a backlog is heading, from the queue's average rates. */
export function outlook({ rates: { added, dispatched }, backlog }: QueueDescription): string {
  if (dispatched === 0) return "No task has started on the queue in about a minute.";
  const flow = `Averaged over the last minute, tasks arrive at ${perSecond(added)} and start at ${perSecond(dispatched)}`;
  if (dispatched < FORECAST_FROM_PER_SECOND) return `${flow}.`;
  const clearsAt = (rate: number) => `the backlog clears in ${span((backlog.size / rate) * 1000)}`;
  // A burst stays in the average for a minute, while the backlog that it made may be falling fast.
  if (backlog.oldestAgeMs < MINUTE) return `${flow}; if no more arrive, ${clearsAt(dispatched)}.`;
  if (added >= dispatched) return `${flow}, so on that average the backlog is not shrinking.`;
  return `${flow}; at that pace ${clearsAt(dispatched - added)}.`;
}
