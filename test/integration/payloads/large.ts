import { describe, expect, it } from "vitest";
import { Promises } from "../../support/promises/index.ts";
import { simulate } from "../../support/world/index.ts";
import { bytes, expectSame, invoke, job, KIB, large, MIB, PACKED, pass, serve } from "./scene.ts";

describe("a large payload", () => {
  it("goes to a worker and back, and passes through no function", () =>
    simulate({}, async (world) => {
      const promises = new Promises(world);
      await serve(world);
      const input = { text: large("é"), image: bytes(MIB) };
      expectSame(await (await world.client().submit(job({ input }))).result(), input);
      const longest = Math.max(...world.calls.map(({ body, reply }) => body.length + (reply?.body.length ?? 0)));
      expect(longest).toBeLessThan(20 * KIB);
      await promises.afterWork();
    }));

  it("is no object up to 256 KiB, and is one from the next byte on", () =>
    simulate({}, async (world) => {
      await serve(world, { size: (input) => input.length });
      const sizeOf = (length) => world.client().call(job({ activity: "size", input: "x".repeat(length) }));
      expect(await sizeOf(256 * KIB - 2)).toBe(256 * KIB - 2);
      expect(world.calls.filter(({ service }) => service === "s3")).toEqual([]);
      expect(await sizeOf(256 * KIB - 1)).toBe(256 * KIB - 1);
      expect(world.bucket.objects.size).toBe(1);
    }));

  it("goes through a sleep, a continuation, children, a join, a resume, steps and a wait", () =>
    simulate({}, async (world) => {
      const promises = new Promises(world);
      let drafts = 0;
      await serve(world, {
        first: (input, ctx) =>
          input[0] === "a" ? ctx.sleep("1s", large("b")) : ctx.continueWith({ activity: "split", input: `c${input}` }),
        split: (input, ctx) =>
          ctx.fork(
            ["d", "e"].map((letter) => ({ activity: "echo", input: letter + input })),
            { join: { activity: "join", input: large("f") }, concurrency: 1 },
          ),
        async join(input, ctx) {
          const parts = [input];
          for await (const { result } of ctx.children()) parts.push(result);
          parts.push(await ctx.step("draft", () => large(String(++drafts))));
          parts.push((await ctx.step.waitFor("one")).value, (await ctx.step.waitFor("two")).value);
          return parts;
        },
      });
      const task = await world.client().submit(job({ activity: "first", input: large("a") }));
      await task.resume(large("g"), { key: "one" });
      await world.until(async () => (await task.describe({ follow: true })).suspendedOn === "two");
      await task.resume(bytes(400 * KIB), { key: "two" });
      const echoes = ["d", "e"].map((letter) => `${letter}c${large("b")}`);
      expectSame(await task.result(), [large("f"), ...echoes, large("1"), large("g"), bytes(400 * KIB)]);
      await promises.afterWork();
    }));

  it.each([
    ["each is large", [large("a"), large("b")]],
    ["they are large only together", Array.from({ length: 20 }, (_, index) => large(String(index % 10), 20))],
    ["one has bytes", [1, { sound: bytes(3) }, null]],
  ])("is the result of a fork without a join where %s, for as long as the job is kept", (_, inputs) =>
    simulate({}, async (world) => {
      const promises = new Promises(world);
      const split = (_input, ctx) => ctx.fork(inputs.map((input) => ({ activity: "echo", input })));
      const worker = await serve(world, { split, outer: (_input, ctx) => ctx.fork([{ activity: "split" }]) });
      const task = await world.client().submit(job({ activity: "outer", retention: "1h" }));
      expectSame(await task.result(), [inputs]);
      await worker.stop();
      for (let rounds = 0; rounds < 5; rounds++) await pass(world, "11m");
      expectSame(await task.result(), [inputs]);
      for (let rounds = 0; rounds < 8; rounds++) await pass(world, "3m");
      expect(world.bucket.objects.size).toBe(0);
      await promises.afterWork();
    }),
  );

  it("is the input of a retry, a cleanup, a schedule and a sequence's item", () =>
    simulate({}, async (world) => {
      const promises = new Promises(world);
      const seen: string[] = [];
      const note = (input) => void seen.push(input[0] + input.length / KIB);
      await serve(world, {
        note,
        picky: (input, ctx) => (input === undefined ? ctx.reject("No input.") : note(input)),
      });
      const client = world.client();
      const task = await client.submit(job({ activity: "picky", cleanup: { activity: "note", input: large("c") } }));
      await world.until(async () => (await task.describe()).cleanup?.hasEnded);
      await task.retry({ input: large("r") });
      await task.result();
      await client.schedules.put({ name: "s", cron: "0 0 1 7 *", ...job({ activity: "note", input: large("s") }) });
      expect((await client.schedules.describe("s")).large.input).toBeGreaterThan(300 * 1024);
      for (const _ of [1, 2]) await (await client.schedules.trigger("s")).result();
      await client.schedules.delete("s");
      await client.sequences.create({ name: "n", ...job({ activity: "note" }) });
      const appendTwo = () => client.sequences.append("n", [large("i"), large("j")], { expectedHead: 0 });
      expect([await appendTwo(), await appendTwo()]).toEqual(Array(2).fill({ first: 1, last: 2 }));
      await world.until(() => seen.length === 6);
      expect(seen).toEqual(["c300", "r300", "s300", "s300", "i300", "j300"]);
      await client.sequences.delete("n");
      await promises.afterWork();
    }));

  it("is recognised in a repeated submit, whatever the order of its keys", () =>
    simulate({}, async (world) => {
      const submit = (input) => world.client().submit(job({ id: "same", input }));
      await submit({ a: large(), b: bytes(9), c: [0, 1.5, null] });
      expect((await submit({ c: [-0, 1.5, null], b: bytes(9), a: large() })).created).toBe(false);
      await expect(submit({ a: large(), b: bytes(9, 1), c: [0, 1.5, null] })).rejects.toMatchObject({
        code: "ID_CONFLICT",
      });
      expect(world.bucket.objects.size).toBe(1);
    }));

  it("is left out of descriptions and listings, unless it is asked for", () =>
    simulate({}, async (world) => {
      await serve(world);
      const client = world.client();
      const task = await client.submit(job({ input: large() }));
      await task.result();
      await world.sleep("2s");
      const listed = (await client.tasks.list({ queue: "q" })[Symbol.asyncIterator]().next()).value;
      for (const description of [await task.describe(), listed]) {
        expect(JSON.stringify(description).length).toBeLessThan(KIB);
        expect(description.large).toEqual({ input: 300 * KIB + 6, result: 300 * KIB + 6 });
      }
      const { input, result } = await task.describe({ whole: true });
      expectSame([input, result], [large(), large()]);
    }));

  it("is refused past 100 MiB before any request, and fails its task at once as a result", () =>
    simulate({}, async (world) => {
      await serve(world, { huge: () => new Uint8Array(100 * MIB + 1) });
      const client = world.client({ role: "producer" });
      const refusal = {
        code: "PAYLOAD_TOO_LARGE",
        message: expect.stringContaining("the limit is 104857600 (100 MiB)"),
      };
      await expect(client.submit(job({ input: new Uint8Array(100 * MIB + 1) }))).rejects.toMatchObject(refusal);
      expect(world.calls.filter(({ role }) => role === "producer")).toEqual([]);
      const task = await client.submit(job({ activity: "huge" }));
      await expect(task.result()).rejects.toMatchObject(refusal);
      expect(world.runs).toHaveLength(1);
      expect(world.calls.filter(({ service }) => service === "s3")).toEqual([]);
    }));

  it("cannot be reached from another namespace, and a reference to nothing is refused alone", () =>
    simulate({}, async (world) => {
      await world.client({ namespace: "ml" }).submit(job({ input: large() }));
      const { input } = world.calls.findLast(({ request }) => request.op === "submit").request.args.tasks[0];
      const { value } = await invoke(world, "submit", "submit", { tasks: [job({ input }), job()] }, PACKED);
      expect(value).toMatchObject([{ error: { code: "PAYLOAD_LOST", retryable: false } }, { ok: true }]);
      const signed = await invoke(world, "submit", "objects.download", { object: input.$payload.object });
      const [key] = world.bucket.objects.keys();
      expect(signed.value.url).not.toContain(key);
    }));
});
