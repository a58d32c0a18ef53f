import type { Client } from "../../sdk/index.ts";
import type { TargetFlags } from "../grammar/invocation.ts";
import { type Reading, takeReading } from "./reading.ts";
import { targetIn } from "./target.ts";

export type Monitor = ReturnType<typeof monitor>;

/** Reads a namespace for every open page at once. Unwatched, it reads nothing. */
export function monitor(client: Client, target: TargetFlags) {
  const latest = new Map<string, { reading: Promise<Reading>; freshUntil: number }>();
  /** The namespaces that are known to have had a task. */
  const used = new Set<string>();

  return {
    async read(namespace: string): Promise<Reading> {
      const known = latest.get(namespace);
      if (known && Date.now() < known.freshUntil) return known.reading;
      const current = {
        reading: takeReading(client, targetIn(namespace, target), used.has(namespace)),
        freshUntil: Number.POSITIVE_INFINITY,
      };
      latest.set(namespace, current);
      try {
        const reading = await current.reading;
        if (!reading.isUnused) used.add(namespace);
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
