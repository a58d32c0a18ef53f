import type { Client } from "../../sdk/index.ts";
import type { TargetFlags } from "../grammar/invocation.ts";
import type { Beginnings } from "./beginnings.ts";
import type { Sample } from "./history.ts";
import { type Reading, takeReading } from "./reading.ts";
import { targetIn } from "./target.ts";

export type Monitor = ReturnType<typeof monitor>;

/** Reads a namespace for every open page at once, and keeps its figures for charts. Unwatched, it reads nothing. */
export function monitor(client: Client, target: TargetFlags) {
  const latest = new Map<string, { reading: Promise<Reading>; freshUntil: number }>();
  const histories = new Map<string, Sample[]>();
  const beginnings = new Map<string, Beginnings>();

  return {
    async read(namespace: string): Promise<Reading> {
      const known = latest.get(namespace);
      if (known && Date.now() < known.freshUntil) return known.reading;
      const begun = beginnings.get(namespace) ?? new Map();
      beginnings.set(namespace, begun);
      const current = {
        reading: takeReading(client, targetIn(namespace, target), histories.get(namespace) ?? [], begun),
        freshUntil: Number.POSITIVE_INFINITY,
      };
      latest.set(namespace, current);
      try {
        const reading = await current.reading;
        histories.set(namespace, reading.samples);
        current.freshUntil = Date.now() + reading.refreshMs / 2;
        return reading;
      } catch (error) {
        current.freshUntil = 0;
        throw error;
      }
    },

    /** Makes the next reading a new one, so that a change shows at once. */
    forget(namespace: string): void {
      latest.delete(namespace);
    },
  };
}
