import { DAY, HOUR } from "../../shared/protocol/limits.ts";

export const SPAN_NAMES = ["1h", "6h", "24h", "7d"] as const;
export const DEFAULT_SPAN = "1h";

/** How far back the charts can reach. */
export const SPANS: Record<(typeof SPAN_NAMES)[number], { label: string; ms: number }> = {
  "1h": { label: "1 hour", ms: HOUR },
  "6h": { label: "6 hours", ms: 6 * HOUR },
  "24h": { label: "24 hours", ms: DAY },
  "7d": { label: "7 days", ms: 7 * DAY },
};
