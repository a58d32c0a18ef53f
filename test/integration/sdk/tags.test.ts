import { describe, expect, it } from "vitest";
import { upTo } from "../../../shared/protocol/collections.ts";
import { job, reaches, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure } from "./stage.ts";

const entries = (world) => world.table.dump().filter(({ pk }) => pk.S.startsWith("TG#"));
const listed = async (client, filter) => (await collect(client.tasks.list(filter))).map(({ id }) => id);

describe("tags", () => {
  it("reach the handler, and are inherited by a continuation, which may add its own and clear those", () =>
    simulate({}, async (world) => {
      const seen = [];
      const changes = [{}, { tags: { step: "3" } }, { tags: null, priority: null }];
      const step = (_input, ctx) => {
        const change = changes[seen.push(ctx.tags) - 1];
        return change ? ctx.continueWith({ activity: "step", ...change }) : ctx.taskId;
      };
      await serve(world, { step });
      const client = world.client();
      const task = await client.submit(job({ activity: "step", tags: { order: "A#17" }, priority: 1 }));
      const lastId = await task.result();
      expect(seen).toEqual([{ order: "A#17" }, { order: "A#17" }, { order: "A#17", step: "3" }, { order: "A#17" }]);
      expect((await client.task(lastId).describe()).options).toEqual({ tags: { order: "A#17" } });
      expect(await listed(client, { tags: { order: "A#17" } })).toEqual([
        ...Array(3).fill(expect.stringMatching(/^cont:/)),
        task.id,
      ]);
      expect(await listed(client, { tags: { "order#A": "17" } })).toEqual([]);
      expect(await listed(client, { tags: { order: "A#17" }, namespace: "other" })).toEqual([]);
    }));

  it("are given by a queue's defaults, a schedule, a sequence and the intake queue", () =>
    simulate({ config: { queues: [{ name: "q", defaults: { tags: { by: "queue" } } }] } }, async (world) => {
      const client = world.client();
      await client.submit(job());
      await client.schedules.put({ name: "s", cron: "@yearly", ...job({ tags: { by: "schedule" } }) });
      await client.schedules.trigger("s");
      await client.sequences.create({ name: "s", queue: "q", activity: "echo", tags: { by: "sequence" } });
      await client.sequences.append("s", [1]);
      world.queues.intake.send(job({ tags: { by: "intake" } }));
      await world.sleep("5s");
      for (const by of ["queue", "schedule", "sequence", "intake"]) {
        expect(await collect(client.tasks.list({ tags: { by } }))).toMatchObject([{ tags: { by } }]);
      }
    }));

  it("list in either order across pages and queues, at a cost that follows the rarest", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const ids = upTo(700).map((n) => `t${String(n).padStart(3, "0")}`);
      const tagsOf = (n) => ({ all: "yes", [n % 2 ? "odd" : "even"]: "yes", ...(n % 690 === 5 && { rare: "yes" }) });
      const requests = ids.map((id, n) => job({ id, queue: `q${n % 3}`, delay: "1d", tags: tagsOf(n) }));
      for (const start of [0, 250, 500]) await client.submitMany(requests.slice(start, start + 250));
      await world.sleep("2s");

      const oldest = await collect(client.tasks.list({ order: "oldest" }));
      const places = oldest.map(({ createdAt, id }) => createdAt + id);
      expect(places).toEqual(places.toSorted());
      const inOrder = oldest.map(({ id }) => id);
      expect(inOrder.toSorted()).toEqual(ids);
      expect(await listed(client, {})).toEqual(inOrder.toReversed());
      const odd = inOrder.filter((id) => id.slice(1) % 2 === 1);
      expect(await listed(client, { tags: { all: "yes", odd: "yes" }, order: "oldest" })).toEqual(odd);
      expect(await listed(client, { tags: { odd: "yes" } })).toEqual(odd.toReversed());
      expect(await listed(client, { tags: { odd: "yes", even: "yes" } })).toEqual([]);
      const since = oldest[600].createdAt;
      const recent = oldest.filter(({ createdAt }) => createdAt >= since).map(({ id }) => id);
      expect(await listed(client, { tags: { all: "yes" }, since, order: "oldest" })).toEqual(recent);

      const reads = async (tags) => {
        const before = world.calls.length;
        expect(await listed(client, { tags })).toEqual(["t695", "t005"]);
        return world.calls.slice(before).filter(({ service }) => service === "dynamodb").length;
      };
      expect(await reads({ rare: "yes" })).toBe(2);
      expect(await reads({ all: "yes", rare: "yes" })).toBeLessThanOrEqual(6);
    }));

  it("list parked tasks by their time of submission where an order is asked for", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.submit(job({ id: "first", priority: 5 }));
      await client.submit(job({ id: "second", priority: 1 }));
      await world.sleep("2s");
      expect(await listed(client, { state: "parked" })).toEqual(["second", "first"]);
      expect(await listed(client, { state: "parked", order: "oldest" })).toEqual(["first", "second"]);
    }));

  it("last as long as their task, and no longer", () =>
    simulate({ config: { retention: "1h", failedRetention: "5h" } }, async (world) => {
      const client = world.client();
      const worker = await serve(world, { bad: (_input, ctx) => ctx.reject("no") });
      const tags = { order: "A-17" };
      await client.submit(job({ id: "done", tags }));
      await client.submit(job({ id: "later", tags, delay: "30d" }));
      await reaches(world, await client.submit(job({ id: "failed", activity: "bad", tags })), "failed");
      await worker.stop();
      await world.skip("61m");
      await client.submit(job({ id: "done", delay: "30d" }));
      expect(await listed(client, { tags })).toEqual(["failed", "later"]);
      await world.skip("15m");
      await world.until(() => entries(world).length === 2);
      await world.skip("4h");
      await world.until(() => entries(world).length === 1);
      expect(await listed(client, { tags })).toEqual(["later"]);
    }));

  it("are refused beyond eight, or with a value that is no name", () =>
    simulate({}, async (world) => {
      const refusal = async (tags) => (await failure(world.client().submit(job({ tags })))).message;
      expect(await refusal(Object.fromEntries(upTo(9).map((n) => [n, "a"])))).toMatch(/tags must have at most 8/);
      expect(await refusal({ order: 17 })).toMatch(/tags\.order must be text of 1 to 200 bytes; got 17/);
    }));
});
