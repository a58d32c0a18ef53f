import { describe, expect, it } from "vitest";
import { Results } from "../../sdk/client/results.ts";
import { Actor } from "../support/world/actor.ts";
import { Timeline } from "../support/world/timeline.ts";

const ROUND_TRIP_MS = 30;

/**
 * The polling loop before a model of a queue, on virtual time: task `n` finishes at `finishAt(n)`, and runs for the
 * `runMs` before that. `wait` gives how long after its finish a task was noticed.
 */
function watch(finishAt: (n: number) => number, runMs: number, body) {
  const timeline = new Timeline(0);
  const { clock, random } = new Actor("client", "producer", () => 0.5, timeline, 0);
  let reads = 0;
  const answer = (id: string) => {
    const leftMs = finishAt(Number(id)) - timeline.now;
    return leftMs <= 0
      ? { status: "completed" }
      : { status: "pending", id, state: leftMs < runMs ? "running" : "parked" };
  };
  const producer = async (_, { ids }) => {
    reads += ids.length;
    await clock.sleep(ROUND_TRIP_MS);
    return ids.map(answer);
  };
  const results = new Results({ clock, random, producer, closed: new AbortController().signal });
  const wait = (n: number) => results.wait({ id: String(n), namespace: "n" }).then(() => timeline.now - finishAt(n));
  const waitAll = (count: number) => Array.from({ length: count }, (_, n) => wait(n));
  return timeline.run(
    async () => body({ wait, waitAll, clock, reads: () => reads }),
    () => expect(timeline.now).toBeLessThan(3_600_000),
  );
}

describe("polling for results", () => {
  it.each([
    [2000, 1.5],
    [400, 1.6],
    [100, 2.5],
  ])("reads 20,000 tasks that finish in order at %i a second under %d times each, and promptly", (rate, most) =>
    watch(
      (n) => (n * 1000) / rate,
      150,
      async ({ waitAll, reads }) => {
        expect(Math.max(...(await Promise.all(waitAll(20_000))))).toBeLessThan(2000);
        expect(reads() / 20_000).toBeLessThan(most);
      },
    ),
  );

  it("stays cheap when they finish in reverse", () =>
    watch(
      (n) => (5000 - n) * 2.5,
      150,
      async ({ waitAll, reads }) => {
        await Promise.all(waitAll(5000));
        expect(reads() / 5000).toBeLessThan(2);
      },
    ));

  it("looks past a front of the line that never moves", () =>
    watch(
      (n) => (n < 60 ? Number.POSITIVE_INFINITY : n * 2.5),
      150,
      async ({ waitAll }) => {
        const lateness = await Promise.all(waitAll(5000).slice(60));
        expect(Math.max(...lateness.slice(-1000))).toBeLessThan(2000);
      },
    ));

  it("notices any one of 200 within about a second", () =>
    watch(
      (n) => ((n * 7919) % 200) * 500,
      150,
      async ({ waitAll }) => {
        expect(Math.max(...(await Promise.all(waitAll(200))))).toBeLessThan(1500);
      },
    ));

  it("notices a single task promptly beside 20,000 that wait, which cost little", () =>
    watch(
      (n) => (n === 20_000 ? 65_000 : Number.POSITIVE_INFINITY),
      150,
      async ({ wait, waitAll, clock, reads }) => {
        waitAll(20_000);
        await clock.sleep(60_000);
        expect(reads() / 60).toBeLessThan(80);
        expect(await wait(20_000)).toBeLessThan(1200);
      },
    ));

  it("starts fast, and slows to a read a second", () =>
    watch(
      (n) => (n === 0 ? 50 : 600_000),
      150,
      async ({ wait, reads }) => {
        expect(await wait(0)).toBeLessThan(50);
        await wait(1);
        expect(reads()).toBeLessThan(620);
      },
    ));
});
