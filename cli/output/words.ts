import { describeDuration } from "../../shared/protocol/duration.ts";
import { quote } from "../../shared/protocol/text.ts";

/** "1 task", "1,200 tasks". */
export function count(amount: number, noun: string): string {
  return `${amount.toLocaleString("en-US")} ${noun}${amount === 1 ? "" : "s"}`;
}

/** Distinct quoted names for a sentence: `"a", "b" and 3 more`. */
export function names(all: Iterable<string>, most = 6): string {
  const distinct = [...new Set(all)];
  const parts = distinct.slice(0, most).map(quote);
  if (distinct.length > most) parts.push(`${distinct.length - most} more`);
  return parts.length > 1 ? `${parts.slice(0, -1).join(", ")} and ${parts.at(-1)}` : parts.join("");
}

/** A rounded length of time, no finer than a person waiting on it would care for. */
export function span(ms: number): string {
  if (ms < 1000) return "under a second";
  return ms < 2000 ? "1 second" : describeDuration(ms);
}

/** "12 minutes ago", or "in 3 hours". */
export function relative(time: string, now: number): string {
  const ahead = Date.parse(time) - now;
  if (Math.abs(ahead) < 1000) return "just now";
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

/** A rate to three significant figures. */
export function perSecond(rate: number): string {
  return `${rate.toLocaleString("en-US", { maximumSignificantDigits: 3 })}/s`;
}

interface Limits {
  concurrency?: number | null;
  rateLimit?: { perSecond: number; burst?: number } | null;
  ordered?: boolean;
}

/** "2 at once, 5/s with a burst of 1". Empty where a group has no limit. */
export function groupLimits({ concurrency, rateLimit, ordered }: Limits): string {
  const atOnce = ordered ? "one at a time in order" : concurrency && `${concurrency} at once`;
  const rate = rateLimit && `${perSecond(rateLimit.perSecond)} with a burst of ${rateLimit.burst ?? 1}`;
  return [atOnce, rate].filter(Boolean).join(", ");
}
