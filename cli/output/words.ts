import { describeDuration, formatDuration } from "../../shared/protocol/duration.ts";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { valueIn } from "../../shared/protocol/offers.ts";
import type { WorkerDescription } from "../../shared/protocol/queues.ts";
import type { Labels } from "../../shared/protocol/requirements.ts";
import type { ChildCounts } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";

/** "1 task", "1,200 tasks". */
export function count(amount: number, noun: string, plural = `${noun}s`): string {
  return `${amount.toLocaleString("en-US")} ${amount === 1 ? noun : plural}`;
}

/** "12 bytes", "300 KiB", "20.5 MiB". */
export function byteSize(bytes: number): string {
  if (bytes < 2 ** 10) return count(bytes, "byte");
  const [unit, size] = bytes < 2 ** 20 ? ["KiB", 2 ** 10] : ["MiB", 2 ** 20];
  return `${(bytes / size).toLocaleString("en-US", { maximumFractionDigits: 1 })} ${unit}`;
}

export const childCount = (amount: number): string => count(amount, "child", "children");

export const unfinishedOf = ({ total, completed, failed, cancelled }: ChildCounts): number =>
  total - completed - failed - cancelled;

/** "37 of 40 children completed, 1 failed". */
export function childProgress({ total, completed, failed, cancelled }: ChildCounts): string {
  const others = Object.entries({ failed, cancelled }).filter(([, amount]) => amount > 0);
  return [
    `${completed.toLocaleString("en-US")} of ${childCount(total)} completed`,
    ...others.map(([state, amount]) => count(amount, state, state)),
  ].join(", ");
}

/** A worker's labels as "gpu=a10g", or a task's tags. */
export const pairsOf = (map: Labels = {}): string[] => Object.entries(map).map(([name, value]) => `${name}=${value}`);

/** The units in use of each of a worker's resources, as "gpu 2/4". */
export function unitsOf({ resources = {}, resourcesInUse }: WorkerDescription): string[] {
  return Object.entries(resources).map(([name, units]) => `${name} ${valueIn(resourcesInUse, name) ?? 0}/${units}`);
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

/** A time of a queue's history, as "240ms", "1.5s" or "12m". There, 0 stands for any time under 10 ms. */
export function briefTime(ms: number): string {
  if (ms < SECOND) return ms === 0 ? "<10ms" : `${ms}ms`;
  return ms < 2 * MINUTE ? `${ms / SECOND}s` : `${Number((ms / MINUTE).toFixed(1))}m`;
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

export const affinityName = ({ key, wait }: { key: string; wait?: number }): string =>
  wait ? `${quote(key)} (waits up to ${formatDuration(wait)})` : quote(key);

export const cleanupName = ({ activity, queue }: { activity: string; queue?: string }): string =>
  queue === undefined ? quote(activity) : `${quote(activity)} on ${quote(queue)}`;

/** A sentence in which the control plane has quoted an error, with spaces for the line breaks that it escaped. */
export function withoutEscapedBreaks(sentence: string): string {
  const withSpaces = (quoted: string) =>
    quoted.replace(/(?:\\[rnt])+|\\./g, (found) => (/^\\[rnt]/.test(found) ? " " : found));
  return sentence.replace(/"(?:[^"\\]|\\.)*"/g, withSpaces);
}
