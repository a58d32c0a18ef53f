import { SECOND } from "../../../shared/protocol/limits.ts";
import { CALM } from "../world/conditions.ts";
import type { World } from "../world/index.ts";
import type { Customers } from "./customers.ts";
import type { Fleet } from "./fleet.ts";

/** Three seeds in fifty are crowded, and one of the three has no hazards. */
export const isCrowded = (seed: number) => seed % 25 === 24 || seed % 50 === 0;

/** The longest round trip to DynamoDB in a crowded seed. */
export const SLOW_CALL_MS = 200;

/** Makes every call to DynamoDB slow, for the rest of the seed. */
export function slowDown(world: World): void {
  const dice = world.dice("slow calls");
  world.conditions.latency = (service) =>
    service === "dynamodb" ? dice.between(SLOW_CALL_MS / 10, SLOW_CALL_MS / 2) : CALM.latency(service);
}

/** Hundreds of tasks in a few large submits, and dozens of one-slot workers that stay until `busyMs` is over. */
export async function crowd(world: World, fleet: Fleet, customers: Customers, busyMs: number): Promise<void> {
  const dice = world.dice("crowd");
  const later = (work: () => Promise<void>) => world.sleep(dice.between(0, 5 * SECOND)).then(work);
  await Promise.all([
    ...Array.from({ length: dice.between(15, 30) }, () => later(() => fleet.lendSlot(busyMs))),
    ...Array.from({ length: 2 }, () => later(() => customers.flood(dice.between(70, 130), ["plain", "wide"]))),
  ]);
}
