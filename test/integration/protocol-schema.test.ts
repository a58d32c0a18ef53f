import { describe, expect, it } from "vitest";
import { HANDLERS } from "../../functions/index.ts";
import { protocolJsonSchema } from "../../scripts/protocol-schema.ts";
import { producerApi, workerApi } from "../../shared/protocol/api.ts";
import { breaches, breachesOfCall, shippedSchema } from "../support/json-schema.ts";
import { simulate } from "../support/world/index.ts";

const ROLES = { submit: "producer", census: "worker" };
const PING = { v: 1, op: "ping" };

async function sendEveryOperation(world) {
  const client = world.client();
  const activities = {
    echo: (input) => input,
    gather: (input, ctx) => ctx.fork([{ activity: "spread", input }], { join: { activity: "read" } }),
    spread: (input, ctx) => ctx.fork([{ activity: "echo", input }]),
    async read(_input, ctx) {
      for await (const { result } of ctx.children()) return ctx.fork([{ activity: "echo", input: result }]);
    },
    async split(_input, ctx) {
      await ctx.step.sleep("nap", "1s");
      await ctx.progress({ done: 1 });
      await ctx.emit("word");
      await world.sleep("3s");
      return ctx.fork([{ activity: "echo", input: 1, needs: null }], { join: { activity: "join" } });
    },
    async join(_input, ctx) {
      for await (const { result } of ctx.children()) return ctx.resumeValue ?? ctx.suspend({ input: result });
    },
  };
  const offer = { labels: { vram: 24 }, resources: { gpu: 2 }, warmKeys: 2 };
  const worker = await world.worker({ queues: ["q"], ...offer, activities });
  const options = { requires: { vram: { min: 16 } }, needs: { gpu: 1 }, group: { key: "g", concurrency: 2 } };
  const job = await client.submit({
    queue: "q",
    activity: "split",
    tags: { a: "b" },
    timeout: "1m",
    affinity: { key: "sdxl", wait: "1s" },
    cleanup: { activity: "echo" },
    ...options,
  });
  await job.resume("go");
  await job.result();
  await job.describe();
  for await (const { value } of job.stream()) expect(value).toBe("word");

  const delayed = await client.submit({ queue: "q", activity: "unserved", runAt: new Date(world.now + 60_000) });
  await delayed.move({ queue: "other", node: null, priority: 1 });
  await delayed.runNow();
  await delayed.describe();
  const guarded = await client.submit({ queue: "q", activity: "echo", delay: "1h", cleanup: { activity: "echo" } });
  expect((await guarded.describe({ upcoming: true })).upcoming).toHaveLength(1);
  await guarded.cancel();
  await delayed.cancel();
  await delayed.retry();
  await client.call({ queue: "q", activity: "echo", input: 1, headers: { trace: "t" }, affinity: { key: "sdxl" } });
  await expect(client.task("unknown").describe()).rejects.toMatchObject({ code: "NOT_FOUND" });

  const large = await client.submit({ queue: "q", activity: "gather", input: "x".repeat(300_000), retention: "1h" });
  await large.result();
  await large.describe({ whole: true });
  await expect(large.resume("x".repeat(300_000))).rejects.toMatchObject({ code: "INVALID_STATE" });
  await large.delete();

  await client.sequences.create({ name: "appended", queue: "q", activity: "echo" });
  await client.sequences.append("appended", [1]);
  await client.sequences.create({ name: "advanced", queue: "q", activity: "echo" });
  await client.sequences.advance("advanced", 1);
  await client.sequences.describe("advanced");
  for (const id of Object.keys(ROLES)) await world.invoke(id, PING);
  await worker.stop();
}

describe("the JSON Schema of the protocol", () => {
  it("is current", () => {
    expect(shippedSchema, "npm run schema").toEqual(protocolJsonSchema());
  });

  it("holds for a real request and answer of every operation", () =>
    simulate({}, async (world) => {
      await sendEveryOperation(world);

      const calls = world.invocations
        .filter((invocation) => invocation.function in ROLES && invocation.outcome === "returned")
        .map(({ function: id, event, result }) => [ROLES[id], JSON.parse(event), JSON.parse(JSON.stringify(result))]);
      const sentBy = (sender) => new Set(calls.filter(([role]) => role === sender).map(([, { op }]) => op));
      expect(calls.flatMap((call) => breachesOfCall(...call))).toEqual([]);
      expect(sentBy("producer")).toEqual(new Set(Object.keys(producerApi)));
      expect(sentBy("worker")).toEqual(new Set(Object.keys(workerApi)));
    }));

  const task = { queue: "q", activity: "a" };
  const report = (outcome) => ({ worker: "w".repeat(12), outcomes: [{ token: "t".repeat(12), taskId: "t", outcome }] });

  it.each([
    ["producerRequest", { ...PING, v: 2 }, PING],
    ["producer.submit.args", { tasks: [{ ...task, prio: 1 }] }, { tasks: [{ ...task, priority: 1 }] }],
    ["submission", { ...task, queue: "" }, task],
    ["submission", { ...task, delay: "30" }, { ...task, delay: "30s" }],
    ["submission", { ...task, node: null }, { ...task, node: "n" }],
    ["worker.report.args", report({ type: "slept" }), report({ type: "slept", duration: 5 })],
    ["producer.cancel.value", { state: "done" }, { state: "cancelled", addedLater: true }],
    ["inboxMessage", { v: 1, type: "probe" }, { v: 1, type: "probe", nonce: "n".repeat(12), addedLater: true }],
  ])("has %s refuse %j", (definition, bad, good) => {
    expect(breaches(definition, bad)).toHaveLength(1);
    expect(breaches(definition, good)).toEqual([]);
  });
});

it("fails a world in which an answer has a field that its schema lacks", async () => {
  const submit = () => async () => ({ v: 1, ok: true, value: { undeclared: 1 } });
  const run = simulate({ handlers: { ...HANDLERS, submit } }, (world) => world.invoke("submit", PING));
  await expect(run).rejects.toThrow("The answer to ping departs from its schema");
});
