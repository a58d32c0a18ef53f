// The units of a worker's resources. Each belongs to at most one slot, and is free again when that slot is.
import * as z from "zod";
import { leastBy, sumOf, upTo } from "../../protocol/collections.ts";
import { type Offer, valueIn } from "../../protocol/offers.ts";
import type { Resources, Units } from "../../protocol/requirements.ts";

/** A worker that is being kept for a task which needs more units than it has free. Smaller tasks may not take them. */
export const earmarkSchema = z.object({
  queue: z.string(),
  /** The id of the task's address. That address names the worker for as long as the earmark holds. */
  requirement: z.string(),
  resources: z.array(z.string()),
  priority: z.number(),
});
export type Earmark = z.output<typeof earmarkSchema>;

type Holdings = readonly { units?: Units }[];

const mapResources = <Value>(resources: Resources, map: (count: number, name: string) => Value) =>
  Object.fromEntries(Object.entries(resources).map(([name, count]) => [name, map(count, name)]));

const heldUnits = (holdings: Holdings, name: string) => holdings.flatMap(({ units }) => valueIn(units, name) ?? []);

export function unitsInUse({ resources, slots }: Offer & { slots: Holdings }): Resources | undefined {
  return resources && mapResources(resources, (_, name) => heldUnits(slots, name).length);
}

export function freeUnits({ resources, slots }: Offer & { slots: Holdings }): Resources | undefined {
  return resources && mapResources(resources, (count, name) => count - heldUnits(slots, name).length);
}

export function lessUnits(free: Resources | undefined, needs: Resources | undefined): Resources | undefined {
  return free && mapResources(free, (count, name) => count - (valueIn(needs, name) ?? 0));
}

/** How many of the free units are of resources that are needed. */
export function usefulUnits(free: Resources | undefined, needs: Resources | undefined): number {
  return sumOf(Object.keys(needs ?? {}), (name) => valueIn(free, name) ?? 0);
}

/** Of the resources that a task needs, the one that such a worker runs out of first. */
export function scarcest({ resources }: Offer, needs: Resources = {}): string | undefined {
  return leastBy(Object.entries(needs), ([name, count]) => (valueIn(resources, name) ?? 0) / count)?.[0];
}

/** The lowest free units for each of some tasks, which admission has found room for together. */
export function allotUnits({ resources, slots }: Offer & { slots: Holdings }, tasks: readonly { needs?: Resources }[]) {
  const allotted: { units?: Units }[] = [];
  for (const { needs } of tasks) {
    const take = (count: number, name: string) => {
      const held = new Set(heldUnits([...slots, ...allotted], name));
      const free = upTo(valueIn(resources, name) ?? 0).filter((unit) => !held.has(unit));
      return free.slice(0, count);
    };
    allotted.push({ units: needs && mapResources(needs, take) });
  }
  return allotted.map(({ units }) => units);
}
