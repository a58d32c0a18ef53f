import { expect, it } from "vitest";
import { Gatherer } from "../../sdk/worker/batches/gatherer.ts";
import { Member } from "../../sdk/worker/batches/member.ts";
import { silentLogger } from "../../sdk/worker/logger.ts";
import { simulate, type World } from "../support/world/index.ts";

/** A gatherer of batches of two, with a wait of a second, and the inputs and time of each of its calls. */
function gatherPairs(world: World) {
  const calls = [];
  const beganAt = world.now;
  const handle = (items) => {
    calls.push([world.now - beganAt, ...items.map(({ input }) => input)]);
    return items.map(({ ctx }) => ctx.affinity);
  };
  const clock = { now: () => world.now, sleep: (ms, signal) => world.sleep(ms, signal) };
  const { signal } = new AbortController();
  const gatherer = new Gatherer({ size: 2, waitMs: 1000, handle }, { clock, logger: silentLogger, stopping: signal });
  const add = (input, affinity) => gatherer.add(new Member({ input, ctx: { affinity, signal } }, () => {}));
  return { calls, add };
}

it("keeps affinity keys apart, and lets a full batch pass an older one that is still waiting", () =>
  simulate({}, async (world) => {
    const { calls, add } = gatherPairs(world);
    const results = await Promise.all([add(1, "a"), add(2, "b"), add(3, undefined), add(4, "b"), add(5, "b")]);
    expect(results).toEqual(["a", "b", undefined, "b", "b"]);
    expect(calls).toEqual([
      [0, 2, 4],
      [1000, 1],
      [1000, 3],
      [1000, 5],
    ]);
  }));

it("counts each key's wait from its own oldest member", () =>
  simulate({}, async (world) => {
    const { calls, add } = gatherPairs(world);
    await Promise.all([add(1, "a"), world.sleep(400).then(() => add(2, "b"))]);
    expect(calls).toEqual([
      [1000, 1],
      [1400, 2],
    ]);
  }));
