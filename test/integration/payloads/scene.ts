import { isDeepStrictEqual } from "node:util";
import { expect } from "vitest";

export const KIB = 1024;
export const MIB = 1024 * KIB;

/** Text that is just too large to pass through a function. */
export const large = (letter = "x", kib = 300) => letter.repeat(kib * KIB);

/** Every value of a byte, newlines and zeros among them. */
export const bytes = (length: number, from = 0) => Uint8Array.from({ length }, (_, index) => (from + index) % 256);

export const job = (fields = {}) => ({ queue: "q", activity: "echo", ...fields });

export const serve = (world, activities = {}, options = {}) =>
  world.worker({ queues: ["q"], concurrency: 4, activities: { echo: (input) => input, ...activities }, ...options });

export const reaches = (world, task, state: string) =>
  world.until(async () => (await task.describe({ follow: true })).state === state, { within: "30m" });

/** A request as a program without an SDK makes it. */
export async function invoke(world, id: string, op: string, args: object, envelope = {}) {
  const { result } = await world.invoke(id, { v: 1, op, args, ...envelope });
  return JSON.parse(JSON.stringify(result));
}

export const PACKED = { payloads: "packed" };

/** The items and the objects that have some text in them. */
export function whereIs(world, marker: string): string[] {
  const items = world.table.dump().filter((item) => JSON.stringify(item).includes(marker));
  const objects = [...world.bucket.objects].filter(([, body]) => body.includes(marker));
  return [...items.map(({ pk, sk }) => `${pk.S} ${sk.S}`), ...objects.map(([key]) => key)];
}

/** Compares large values without printing them. */
export function expectSame(actual: unknown, expected: unknown): void {
  expect(isDeepStrictEqual(actual, expected), "the values are the same").toBe(true);
}

/** Moves time on, and lets whatever has fallen due happen. */
export async function pass(world, duration): Promise<void> {
  await world.skip(duration);
  await world.tick("expiry");
  await world.sleep("5s");
}
