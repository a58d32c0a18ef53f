const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
] as const;
/** The deployment's clock is read this often, so nothing finer can be told from it. */
const JUST_NOW_MS = 2500;

export const amount = (value: number): string =>
  value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 2 : 1 });

/** A length of time, short enough for a table. */
export function briefSpan(ms: number): string {
  const [unit, size] = UNITS.find(([, each]) => ms >= 2 * each) ?? ["s", 1000];
  return ms < 1000 ? `${Math.max(0, Math.round(ms))} ms` : `${Math.round(ms / size)} ${unit}`;
}

export function briefRelative(time: string, now: number): string {
  const ahead = Date.parse(time) - now;
  if (Math.abs(ahead) < JUST_NOW_MS) return "just now";
  return ahead > 0 ? `in ${briefSpan(ahead)}` : `${briefSpan(-ahead)} ago`;
}

export const clock = (time: number): string => new Date(time).toLocaleTimeString("en-GB");

/** "09:30", or with its day, "31 Jan 09:30". */
export function minuteText(time: number, withDay: boolean): string {
  const day = new Date(time).toLocaleDateString("en-GB", { day: "numeric", month: "short" });
  return `${withDay ? `${day} ` : ""}${clock(time).slice(0, 5)}`;
}

export const dateAndTime = (time: string, timeZone?: string): string =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long", timeZone });

/** A time to the second in the browser's zone, as "2030-01-31 09:30:00". */
export function exactTime(time: string): string {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19).replace("T", " ");
}

export const browserZone = (): string => Intl.DateTimeFormat().resolvedOptions().timeZone;

/** JSON for reading, in which a string's line breaks are real ones. */
export const withLineBreaks = (json: string): string =>
  json.replace(/\\r\\n|\\./g, (found) => (found.endsWith("\\n") ? "\n" : found));
