import { describe, expect, it } from "vitest";
import { SECOND } from "../../../shared/protocol/limits.ts";
import { job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";

const isGateWrite = ({ operation, subject }) => operation === "UpdateItem" && subject.startsWith("G#");

const WITHOUT_WAKE_UPS = { ticks: () => [], deliveries: (queue) => (queue.includes("_inbox_") ? [0] : []) };

describe("a gate", () => {
  it("is not kept beyond its holder's invocation, however slow that has found its calls", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serve(world);
      await client.queues.pause("q");
      const task = await client.submit(job());
      let stalled: unknown;
      let diedAt: number | undefined;
      world.intercept((call) => {
        if (!stalled && call.role === "dispatch" && call.subject.startsWith("W#")) {
          stalled = call.actor;
          return { stallMs: 20 * SECOND };
        }
        if (diedAt || !isGateWrite(call)) return undefined;
        if (call.actor !== stalled) return "fail";
        diedAt = world.now;
        return "die";
      });
      await client.queues.resume("q");
      await world.until(() => diedAt);
      await world.sleep("1s");

      const { heldUntil } = world.table.items().find(({ pk }) => pk.startsWith("G#"));
      expect(heldUntil - diedAt).toBeLessThanOrEqual(10 * SECOND);
      expect(await task.result()).toEqual({ n: 1 });
    }));

  it("has a worker that one pass left with room take part in the next, which it would otherwise wait for", () =>
    simulate({ conditions: WITHOUT_WAKE_UPS }, async (world) => {
      const client = world.client();
      const submit = (id, activity) => client.submit(job({ id, activity }));
      const serveOnly = (activity, concurrency) =>
        world.worker({ queues: ["q"], concurrency, activities: { [activity]: () => world.sleep("1m") } });
      for (const activity of ["a", "b", "c"]) await submit(activity, activity);

      // The holder is slow to leave, and each time somebody else has asked for a pass meanwhile.
      let leaves = 0;
      world.intercept((call) => {
        if (leaves === 2 || !isGateWrite(call) || !call.body.includes("REMOVE holder")) return undefined;
        leaves++;
        return { stallMs: 2 * SECOND };
      });
      const holder = serveOnly("a", 1);
      await world.until(() => leaves === 1);
      await serveOnly("b", 2);
      await world.until(() => leaves === 2);
      await Promise.all([submit("later", "b"), serveOnly("c", 1)]);
      const before = world.calls.length;
      await holder;
      await started(world, 4);

      const writes = world.calls.slice(before).filter((call) => isGateWrite(call) || call.operation === "PutItem");
      const starts = ["later", "c"].map((id) => writes.findIndex(({ subject }) => subject === `T#default#${id} T`));
      expect(starts).not.toContain(-1);
      expect(writes.slice(Math.min(...starts), Math.max(...starts)).filter(isGateWrite).length).toBe(0);
    }));
});
