import { getEventListeners } from "node:events";
import { describe, expect, it } from "vitest";
import { job, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure, isOp, sent } from "./stage.ts";

const silence = (world) => world.intercept((call) => (call.service === "lambda" ? { stallMs: 3_600_000 } : undefined));

const CALLS = [
  (client, limits) => client.call(job(), limits),
  (client, limits) => client.query(job(), limits),
  (client, limits) => client.status(limits),
  (client, limits) => client.drain(limits),
  (client, limits) => client.undrain(limits),
  (client, limits) => client.ping("worker", limits),
  (client, limits) => client.task("a").describe(limits),
  (client, limits) => client.task("a").cancel(limits),
  (client, limits) => client.task("a").resume(1, limits),
  (client, limits) => client.task("a").retry(limits),
  (client, limits) => collect(client.tasks.list({}, limits)),
  (client, limits) => client.tasks.retry({}, limits),
  (client, limits) => client.queues.setRateLimit("q", null, limits),
  (client, limits) => client.schedules.put(job({ name: "s", cron: "@daily" }), limits),
  (client, limits) => client.sequences.create({ name: "s", queue: "q", activity: "a" }, limits),
  (client, limits) => client.sequences.append("s", [1], limits),
  ...["advance", "retry", "skip"].map((verb) => (client, limits) => client.sequences[verb]("s", 1, limits)),
  ...["queues", "workers", "events", "schedules", "sequences", "intake"].map(
    (family) => (client, limits) => collect(client[family].list(limits)),
  ),
  ...Object.entries({
    queues: ["describe", "pause", "resume"],
    workers: ["cordon", "uncordon"],
    schedules: ["describe", "pause", "resume", "trigger", "delete"],
    sequences: ["describe", "start", "delete"],
    intake: ["describe", "replay", "delete"],
  }).flatMap(([family, verbs]) =>
    verbs.map((verb) => (client, limits) => client[family][verb]("abcdefghijkl", limits)),
  ),
];

describe("against a silent endpoint", () => {
  it("every call gives up at its timeout", () =>
    simulate({}, async (world) => {
      silence(world);
      const client = world.client();
      for (const call of [...CALLS, (client, limits) => client.submit(job(), limits)]) {
        const began = world.now;
        const { code } = await failure(call(client, { timeout: "2s" }));
        expect([code, world.now - began], String(call)).toEqual(["WAIT_TIMEOUT", 2000]);
      }
      expect((await failure(client.sequences.stop("s", { timeout: "2s" }))).code).toBe("WAIT_TIMEOUT");
    }));

  it("every call rejects with its signal's reason, and all of them put one listener on the signal", () =>
    simulate({}, async (world) => {
      silence(world);
      const client = world.client();
      const caller = new AbortController();
      const { signal } = caller;
      const calls = [...CALLS.map((call) => call(client, { signal })), client.sequences.stop("s", { signal })];
      const waits = Array.from({ length: 20 }, () => client.task("a").result({ signal }));
      const settled = Promise.allSettled([...calls, ...waits]);
      await world.sleep("1s");
      expect(getEventListeners(signal, "abort")).toHaveLength(1);
      caller.abort("enough");
      expect(new Set((await settled).map(({ reason }) => reason))).toEqual(new Set(["enough"]));
      expect(getEventListeners(signal, "abort")).toEqual([]);
    }));
});

describe("a submit that gives up", () => {
  it("names the id under which its task may exist", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const mend = world.intercept((call) => (isOp(call, "submit") ? "loseReply" : undefined));
      const error = await failure(client.submit(job(), { timeout: "1s" }));
      expect(error).toMatchObject({ code: "WAIT_TIMEOUT", message: expect.stringMatching(/after 1s.*socket hang up/) });
      mend();
      const requests = sent(world, "submit").length;
      await world.sleep("1m");
      expect(sent(world, "submit")).toHaveLength(requests);
      expect((await client.submit(job({ id: error.details.id }))).created).toBe(false);
    }));

  it("because its client closes between two attempts does so at once", () =>
    simulate({}, async (world) => {
      world.outage("lambda");
      const client = world.client();
      const failed = failure(client.submit(job({ id: "a" })));
      await world.until(() => world.calls.filter((call) => isOp(call, "submit") && call.answeredAt).length === 5);
      const closedAt = world.now;
      await client.close();
      expect(await failed).toMatchObject({ code: "INVALID_STATE", details: { id: "a" } });
      expect(world.now).toBe(closedAt);
    }));

  it("sends nothing if its signal has already aborted", () =>
    simulate({}, async (world) => {
      const error = await failure(world.client().submit(job({ id: "a" }), { signal: AbortSignal.abort("enough") }));
      expect(error).toMatchObject({ code: "ABORTED", cause: "enough", details: { id: "a" } });
      await world.sleep("1s");
      expect(sent(world, "submit")).toEqual([]);
    }));

  it("leaves the submits that share its request to go on without it", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const mend = silence(world);
      const hasty = client.submit(job({ id: "hasty" }), { timeout: "1s" });
      const patient = client.submit(job({ id: "patient" }));
      await failure(hasty);
      mend();
      expect((await patient).id).toBe("patient");
      const ids = sent(world, "submit").map(({ tasks }) => tasks.map(({ id }) => id));
      expect(ids).toEqual([["hasty", "patient"], ["patient"]]);
    }));

  it("is answered with its id in a submitMany", () =>
    simulate({}, async (world) => {
      silence(world);
      const began = world.now;
      const answers = await world.client().submitMany(Array(501).fill(job()), { timeout: "1s" });
      expect(world.now - began).toBe(1000);
      expect(new Set(answers.map(({ error }) => error.code))).toEqual(new Set(["WAIT_TIMEOUT"]));
      expect(new Set(answers.map(({ error }) => error.details.id)).size).toBe(501);
      expect(sent(world, "submit")).toHaveLength(1);
    }));
});

it("limits that are not reached change nothing, and a bad one is refused by name", () =>
  simulate({}, async (world) => {
    await serve(world);
    const client = world.client();
    const { signal } = new AbortController();
    const task = await client.submit(job(), { signal, timeout: "1m" });
    expect(await task.result({ signal })).toEqual({ n: 1 });
    expect(await client.call(job(), { signal, timeout: "1m" })).toEqual({ n: 1 });
    expect(getEventListeners(signal, "abort")).toEqual([]);
    expect((await failure(task.describe({ signal: {} }))).message).toMatch(/signal must be an AbortSignal/);
    expect((await failure(client.submit(job(), { timout: 1 }))).message).toMatch(/the nearest is "timeout"/);
  }));
