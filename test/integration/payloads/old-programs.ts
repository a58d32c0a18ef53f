import { describe, expect, it } from "vitest";
import { simulate } from "../../support/world/index.ts";
import { bytes, expectSame, invoke, job, large, PACKED, reaches, serve } from "./scene.ts";

const OLD = "oldworker0000001";

/** Registers a worker that says nothing of packed payloads, and gives a way to see what it has been assigned. */
async function oldWorker(world, activities: string[]) {
  await invoke(world, "census", "register", { worker: OLD, queues: ["q"], activities, concurrency: 9 });
  const messages = () => [...world.inboxes.get(OLD).messages].map(({ body }) => JSON.parse(body));
  return () => messages().flatMap(({ assignments = [] }) => assignments);
}

describe("a worker that does not know packed payloads", () => {
  it("is given plain values, and no task with bytes or an object, whose reason says why", () =>
    simulate({}, async (world) => {
      const assigned = await oldWorker(world, ["echo"]);
      const client = world.client();
      const tasks = [await client.submit(job({ input: bytes(1) })), await client.submit(job({ input: large() }))];
      await client.submit(job({ input: { $payload: 1 } }));
      await invoke(world, "submit", "submit", { tasks: [job({ input: { $payload: { json: "[2.0]" } } })] }, PACKED);
      await world.sleep("3s");
      expect(assigned().map(({ input }) => input)).toEqual([{ $payload: 1 }, [2]]);
      for (const task of tasks) {
        const { reason, gap, options } = await task.describe();
        expect([reason, options.requires]).toEqual(["POLLERS_INCOMPATIBLE", undefined]);
        expect(gap).toContain("has bytes or a payload over 256 KiB; upgrade the SDK");
      }
      await serve(world);
      expectSame(await Promise.all(tasks.map((task) => task.result())), [bytes(1), large()]);
    }));

  it.each([
    [
      "a join of such results",
      (_input, ctx) => ctx.fork([{ activity: "echo", input: bytes(1) }], { join: { activity: "shared", delay: "5s" } }),
    ],
    ["such a step", (_input, ctx) => ctx.step("s", () => bytes(1)).then(() => ctx.sleep("5s"))],
    ["such progress", (_input, ctx) => ctx.progress(bytes(1)).then(() => ctx.sleep("5s"))],
  ])("is not given a task that has %s", (_, shared) =>
    simulate({}, async (world) => {
      const worker = await serve(world, { shared });
      const task = await world.client().submit(job({ activity: "shared" }));
      await reaches(world, task, "delayed");
      await worker.stop();
      const assigned = await oldWorker(world, ["shared"]);
      await reaches(world, task, "parked");
      expect([assigned(), (await task.describe({ follow: true })).reason]).toEqual([[], "POLLERS_INCOMPATIBLE"]);
    }),
  );

  it("is not given a parked task whose debounced input has become bytes", () =>
    simulate({}, async (world) => {
      const submit = (input) =>
        world.client().submit(job({ input, debounce: { key: "k", window: "1s", maxWait: "1s" } }));
      const task = await submit("plain");
      await reaches(world, task, "parked");
      await submit(bytes(1));
      const assigned = await oldWorker(world, ["echo"]);
      await world.sleep("3s");
      expect(assigned()).toEqual([]);
      await serve(world);
      expectSame(await task.result(), bytes(1));
    }));
});

describe("a client that does not know packed payloads", () => {
  it("gets a clear error for such a result, and can still describe its task", () =>
    simulate({}, async (world) => {
      await serve(world);
      await (await world.client().submit(job({ id: "t", input: bytes(1) }))).result();
      const { value } = await invoke(world, "submit", "results", { ids: ["t"] });
      expect(value[0].error).toMatchObject({
        code: "UNSUPPORTED_FORMAT",
        message: expect.stringContaining("Upgrade its SDK"),
      });
      const described = (await invoke(world, "submit", "describe", { id: "t" })).value;
      expect(described).toMatchObject({ state: "completed", large: { result: expect.any(Number) } });
      expect(described).not.toHaveProperty("result");
    }));
});
