import { HOUR, MINUTE, SECOND } from "../limits.ts";

/** How far a zone's clocks are ahead of UTC at an instant, in milliseconds. */
export type Zone = (instant: number) => number;

/** The runtime also knows other abbreviations, and guesses at them: its BST is in Bangladesh. */
const THREE_LETTER_ZONES = new Set("utc uct gmt est mst hst cet eet met wet prc roc rok".split(" "));

const zones = new Map<string, Zone>([["utc", () => 0]]);

/** The zone with an IANA name, in any case; undefined if there is none. The host's zone and locale play no part. */
export function findZone(name: string): Zone | undefined {
  const key = name.toLowerCase();
  // Only some versions of Node take a bare offset, and a schedule must read the same on all of them.
  if (!/^[a-z][\w+/-]+$/i.test(name) || (key.length === 3 && !THREE_LETTER_ZONES.has(key))) return undefined;
  const zone = zones.get(key) ?? loadZone(name);
  if (zone) zones.set(key, zone);
  return zone;
}

function loadZone(timeZone: string): Zone | undefined {
  let format: Intl.DateTimeFormat;
  try {
    format = new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
  return (instant) => {
    const [, sign, hours = 0, minutes = 0, seconds = 0] =
      /GMT([+\u2212-])(\d+):(\d+)(?::(\d+))?/.exec(format.format(instant)) ?? [];
    const size = Number(hours) * HOUR + Number(minutes) * MINUTE + Number(seconds) * SECOND;
    return sign === "+" ? size : 0 - size;
  };
}

/** The instant in (`from`, `to`] at which the clocks change, if they do. The span must be too short for two changes. */
export function clockChange(zone: Zone, from: number, to: number): number | undefined {
  const offset = zone(from);
  if (zone(to) === offset) return undefined;
  let [before, after] = [from, to];
  while (after - before > 1) {
    const middle = Math.floor((before + after) / 2);
    if (zone(middle) === offset) before = middle;
    else after = middle;
  }
  return after;
}
