import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { operatorApi, producerApi, workerApi } from "../../shared/protocol/api.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { TICK, WIRING } from "../../shared/wiring.ts";
import { anyJson, corrupted } from "../support/corruption.ts";
import { Promises } from "../support/promises/index.ts";
import { job, reaches, serve, started } from "../support/stage.ts";
import { simulate } from "../support/world/index.ts";
import { sqsRecord } from "../support/world/triggers.ts";

const SEED = Number(process.env.SEED ?? 1);
const config = { queues: [{ name: "q", rateLimit: { perSecond: 100 } }, { name: "other" }] };
const OPTIONS = { priority: 2, fairnessKey: "k", fairnessWeight: 2, timeout: "1h", retry: { maxAttempts: 1 } };
const OFFER = { labels: { build: "v2", vram: 24 }, resources: { gpu: 2 } };
const REQUIREMENT = { requires: { build: ["v2", "v3"], vram: { min: 24 } }, needs: { gpu: 1 } };
const CURSOR = "e30";

/** Uses every operation once, so that the world holds valid requests to corrupt, and things for them to hit. */
async function useEverything(world) {
  const client = world.client();
  const everything = async (listing) => {
    for await (const _ of listing);
  };
  const activities = {
    fail: (_input, ctx) => ctx.progress({ half: true }).then(() => Promise.reject(new Error("boom"))),
    wait: (_input, ctx) => ctx.suspend({ key: "k", timeout: "1d" }),
    nap: (_input, ctx) => ctx.sleep("1d", { n: 2 }),
    stepping: (_input, ctx) => ctx.step.sleep("nap", 1).then(() => ctx.step.waitFor("k", { timeout: "1d" })),
    pass: (_input, ctx) => ctx.continueWith(job({ delay: "1d" })),
  };
  await (await serve(world)).stop();
  // By then SQS lets a replayed registration use the inbox's name again.
  await world.skip("1m");
  const forking = {
    split: (_input, ctx) =>
      ctx.fork([job(), job(OPTIONS)], { join: job({ activity: "gather" }), concurrency: 1, onFailure: "continue" }),
    gather: (_input, ctx) => ctx.emit("gathering").then(() => everything(ctx.children())),
  };
  const worker = await serve(
    world,
    { ...activities, ...forking },
    { concurrency: 8, node: "n", warmKeys: 2, ...OFFER },
  );
  await client.submit(job({ activity: "hold", ...REQUIREMENT }));
  await started(world);
  const tasks = await client.submitMany(Object.keys(activities).map((activity) => job({ activity, ...OPTIONS })));
  const [failing, waiting, napping] = tasks.map(({ task }) => task);
  const grouped = await client.submit(
    job({ delay: "1d", group: { key: "g", concurrency: 1 }, unique: { key: "u" }, cleanup: job() }),
  );
  await grouped.move({ queue: "q", node: "n", priority: 2, requires: null, needs: null });
  await grouped.runNow();
  await client.submit(job({ debounce: { key: "d", window: "1d", maxWait: "2d" } }));
  await client.submit(job({ queue: "other", id: "parked", runAt: new Date(world.now), scheduleToStartTimeout: "1d" }));
  await client.call(job({ timeout: "1m", node: "n", affinity: { key: "k", wait: "1s" } }));
  const parent = await client.submit(job({ activity: "split" }));
  await parent.result();
  await everything(parent.stream());
  await (await client.submit(job({ delay: "5s" }))).result();
  await parent.describe({ follow: true });
  for (const filter of [{ root: parent.id }, { parent: parent.id }]) await everything(client.tasks.list(filter));
  await reaches(world, failing, "failed");
  await Promise.all([failing.retry(), waiting.resume(1, { key: "k" }), napping.cancel()]);

  await (await client.submit(job({ delay: "1d" }))).delete();
  for (const id of ["submit", "census"]) {
    const object = `objectOf${id}`;
    const send = (op, args) => world.invoke(id, { v: 1, op: `objects.${op}`, payloads: "packed", args });
    await send("upload", { object, size: 1, sha256: `${"A".repeat(43)}=` });
    await send("download", { object });
    await send("release", { objects: [object] });
    await send("children", { children: parent.id, total: 2, from: 0 });
  }

  for (const role of ["producer", "worker", "operator"]) await client.ping(role);
  await client.status();
  await world.invoke("admin", { v: 1, op: "table.describe", args: {} });
  await client.undrain();
  await client.queues.describe("q");
  await client.queues.history("q", { since: "2h" });
  await client.queues.resume("q");
  await client.queues.forget("retired");
  await client.queues.setRateLimit("q", { perSecond: 50, burst: 5 });
  for (const verb of ["describe", "resume"]) await client.groups[verb]("g");
  await client.groups.setLimits("g", { concurrency: 2, rateLimit: { perSecond: 5, burst: 1 } });
  for (const verb of ["uncordon", "restore"]) await client.workers[verb](worker.id);
  await everything(client.tasks.list({ queue: "q", state: "failed", since: new Date(0), until: new Date(world.now) }));
  await everything(client.events.list({ since: new Date(0) }));

  const { schedules, sequences, intake } = client;
  await schedules.put(job({ name: "s", cron: "0 0 * * *", timeZone: "Europe/Riga", catchUp: "1h", ...OPTIONS }));
  for (const verb of ["describe", "resume", "trigger"]) await schedules[verb]("s");
  await schedules.delete("gone");
  for (const name of ["s", "far"]) await sequences.create({ name, queue: "q", activity: "fail", ...OPTIONS });
  await sequences.append("s", [1, 2], { expectedHead: 0 });
  await sequences.advance("far", 1);
  for (const verb of ["retry", "skip"]) {
    await world.until(async () => (await sequences.describe("s")).blockedAt === 1);
    await sequences[verb]("s", 1);
  }
  await sequences.start("s");
  await sequences.delete("gone");
  world.queues.intake.send(job({ delay: "1s", ...OPTIONS }));
  const id = world.queues.intake.send("not JSON");
  await world.sleep("11s");
  await intake.describe(id);
  await expect(intake.replay(id)).rejects.toThrow();
  await intake.delete("gone");
  for (const part of ["queues", "groups", "workers", "schedules", "sequences", "intake"])
    await everything(client[part].list());
}

const eventsOf = (world, id) =>
  world.invocations.filter((one) => one.function === id).map((one) => JSON.parse(one.event));

/** One of each shape. */
function distinct(values) {
  const shape = (value) =>
    JSON.stringify(value, (key, part) => (typeof part === "object" || /^(op|type)$/.test(key) ? part : 0));
  return [...new Map(values.map((value) => [shape(value), value])).values()];
}

const samples = (arbitrary, numRuns) => fc.sample(arbitrary, { seed: SEED, numRuns });

describe("arbitrary input", () => {
  it.each([
    ["submit", producerApi],
    ["census", workerApi],
    ["admin", operatorApi],
  ])("to %s is answered, or refused clearly", (id, api) =>
    simulate({ config }, async (world) => {
      await useEverything(world);
      const requests = distinct(eventsOf(world, id));
      expect([...new Set(requests.map(({ op }) => op))].sort()).toEqual(Object.keys(api).sort());
      const paged = requests
        .filter(({ op }) => op.endsWith(".list"))
        .map((one) => ({ ...one, args: { ...one.args, cursor: CURSOR } }));
      const events = [
        ...samples(anyJson, 30),
        ...[...requests, ...paged].flatMap((one) => samples(corrupted(one), 30)),
      ];

      const unclear = [];
      let served = 0;
      for (const event of events) {
        const { outcome, result } = await world.invoke(id, event);
        const errors = result?.ok
          ? [result.value].flat().flatMap((part) => (part.ok === false ? part.error : []))
          : [result?.error];
        const clear = (error) => error && error.code !== "UNAVAILABLE" && /^[^\p{Cc}]{10,2000}$/u.test(error.message);
        if (outcome !== "returned" || !errors.every(clear))
          unclear.push({ event: JSON.stringify(event).slice(0, 400), outcome, errors });
        if (result?.ok) served++;
      }
      expect(unclear.slice(0, 5)).toEqual([]);
      expect(served).toBeGreaterThan(events.length / 50);
      await expectStillWorking(world);
    }),
  );

  it.each(["intake", "dispatch", "expiry"])("in a message to %s never fails the message beside it", (id) =>
    simulate({ config }, async (world) => {
      await useEverything(world);
      const bodies = eventsOf(world, id).flatMap(({ Records = [] }) => Records.map(({ body }) => body));
      const valid = distinct(bodies.filter((body) => body.startsWith("{")).map((body) => JSON.parse(body)));
      expect(valid).not.toEqual([]);
      const json = fc.oneof(anyJson, ...valid.map((one) => ({ weight: 5, arbitrary: corrupted(one) })));
      const record = (messageId, body) =>
        sqsRecord(WIRING[id].consumes, { id: messageId, body, receives: 1, sentAt: world.now, receipt: "r" });

      const texts = [
        ...samples(json, 150).map((one) => JSON.stringify(one)),
        ...samples(fc.string({ minLength: 1 }), 30),
      ];
      for (const [index, body] of texts.entries()) {
        const Records = [record(`bad-${index}`, body), record("good", JSON.stringify(valid[0]))];
        const { outcome, result } = await world.invoke(id, { Records });
        const failed = result?.batchItemFailures?.map(({ itemIdentifier }) => itemIdentifier);
        // The intake sets a bad message aside, where the others leave it for the dead-letter queue.
        const excused = id === "intake" ? undefined : `bad-${index}`;
        expect({ body, outcome, failed: failed?.filter((one) => one !== excused) }).toEqual({
          body,
          outcome: "returned",
          failed: [],
        });
      }
      await expectStillWorking(world);
    }),
  );

  it.each(["intake", "dispatch", "expiry", "cron"])("as the whole event of %s is handled, or refused clearly", (id) =>
    simulate({ config }, async (world) => {
      const promises = new Promises(world);
      const batch = {
        Records: [sqsRecord("queue", { id: "m", body: "{}", receives: 1, sentAt: world.now, receipt: "r" })],
      };
      for (const event of samples(fc.oneof(anyJson, corrupted(TICK), corrupted(batch)), 200)) {
        const { outcome, result } = await world.invoke(id, event);
        const clear = outcome === "returned" || (result instanceof TaskberthError && result.code === "INVALID_REQUEST");
        expect(clear, `${JSON.stringify(event)} ${outcome}: ${result}`).toBe(true);
      }
      await promises.afterWork();
    }),
  );
});

/** Nothing that was let in has damaged the table, or the process. */
async function expectStillWorking(world) {
  const client = world.client({ namespace: "afterwards" });
  await world.client().undrain();
  await serve(world, {}, { namespace: "afterwards" });
  expect(await client.call(job({ timeout: "1m" }))).toEqual({ n: 1 });
  await world.tick("expiry");
  await world.sleep("10s");
  const faults = world.logs.filter((entry) =>
    /TypeError|RangeError|ValidationException|UNSUPPORTED_FORMAT/.test(JSON.stringify(entry)),
  );
  expect(faults.slice(0, 3)).toEqual([]);
  expect({}.polluted).toBeUndefined();
}
