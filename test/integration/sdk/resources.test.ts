import { describe, expect, it } from "vitest";
import { Worker } from "../../../sdk/index.ts";
import { silentLogger } from "../../../sdk/worker/logger.ts";
import { Quarantines } from "../../../sdk/worker/quarantines.ts";
import { job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure, heard } from "./stage.ts";

describe("labels and resources", () => {
  it("reach the handlers of tasks, calls and queries, which cannot change the worker's own record", () =>
    simulate({}, async (world) => {
      const look = (_input, ctx) => {
        const seen = structuredClone([ctx.labels, ctx.resources]);
        ctx.labels.gpu = "changed";
        ctx.resources.gpu?.splice(0);
        return seen;
      };
      const labels = { gpu: "a10g", vram: 24 };
      await serve(world, { look });
      await serve(world, { look }, { labels, resources: { gpu: 2 } });
      const client = world.client();
      const request = { queue: "q", activity: "look", requires: { vram: { min: 24 } }, needs: { gpu: 2 } };
      expect(await (await client.submit(request)).result()).toEqual([labels, { gpu: [0, 1] }]);
      expect(await client.call(request)).toEqual([labels, { gpu: [0, 1] }]);
      expect(await client.query(request)).toEqual([labels, { gpu: [0, 1] }]);
      expect(await client.call({ ...request, needs: undefined })).toEqual([labels, {}]);
    }));

  it.each([
    [{ labels: { gpu: true } }, /labels\.gpu must be a number, or text/],
    [{ resources: { gpu: 0.5 } }, /resources\.gpu must be a whole number/],
    [{ resources: { gpu: 4 }, concurrency: 300 }, /concurrency must be at most 256 for a worker with resources/],
  ])("are checked when the worker is made: %j", (options, message) => {
    expect(() => new Worker({ queues: ["q"], activities: { echo: () => 1 }, ...options })).toThrow(message);
  });
});

describe("the units of a handler that ignores its signal", () => {
  /** Handlers that take `input` as their duration whatever their signal says, and a log of their starts and ends. */
  function stubborn(world) {
    const log = [];
    const echo = async (duration, ctx) => {
      log.push(`${ctx.taskId} takes ${ctx.resources.gpu ?? "none"}`);
      await world.sleep(duration);
      log.push(`${ctx.taskId} ends`);
    };
    return { log, activities: { echo } };
  }
  const needs = { gpu: 1 };

  it("go to no run of a later registration until it ends, while other runs pass", () =>
    simulate({}, async (world) => {
      const { log, activities } = stubborn(world);
      const worker = await serve(world, activities, { concurrency: 3, resources: { gpu: 1 } });
      const registrations = heard(worker, "registered");
      const client = world.client();
      await client.submit(job({ id: "old", input: "20m", needs, maxWorkerLosses: 1 }));
      await started(world);
      worker.freeze();
      await world.sleep("3m");
      worker.thaw();
      await world.until(() => registrations.length > 0);

      const next = await client.submit(job({ id: "new", input: "1s", needs }));
      expect(await next.describe()).toMatchObject({ state: "running", worker: worker.id });
      await (await client.submit(job({ id: "plain", input: "1s" }))).result();
      await next.result();
      expect(log).toEqual(["old takes 0", "plain takes none", "plain ends", "old ends", "new takes 0", "new ends"]);
    }));

  it("are kept beyond replaceHungAfter", () =>
    simulate({}, async (world) => {
      const { log, activities } = stubborn(world);
      const worker = await serve(world, activities, { resources: { gpu: 1 }, replaceHungAfter: "10s" });
      const errors = heard(worker, "error");
      const client = world.client();
      const old = await client.submit(job({ id: "old", input: "5m", needs }));
      await started(world);
      await old.cancel();
      await (await client.submit(job({ id: "new", input: "1s", needs }))).result();
      expect(log).toEqual(["old takes 0", "old ends", "new takes 0", "new ends"]);
      expect(errors).toMatchObject([{ code: "HANDLER_HUNG", message: expect.stringMatching(/units until it ends/) }]);
    }));
});

it("a quarantine shows in the worker's health, log and events, until an operator restores it", () =>
  simulate({}, async (world) => {
    const broken = await serve(world, { echo: () => Promise.reject(new Error("device lost")) }, { node: "gpu-7" });
    const [quarantined, restored] = [heard(broken, "quarantined"), heard(broken, "restored")];
    for (let count = 0; count < 3; count++) await serve(world, { echo: () => world.sleep("1s") });
    const client = world.client();
    const answers = await client.submitMany(Array(40).fill(job()));
    await Promise.all(answers.map(({ task }) => task.result()));
    await world.sleep("1m");

    const evidence = expect.stringMatching(/gpu-7 failed \d+ of \d+ with "device lost"/);
    const work = { id: broken.id, queue: "q", activity: "echo" };
    expect(broken.health()).toEqual({ ok: false, problems: [{ code: "QUARANTINED", message: evidence }] });
    expect(quarantined).toMatchObject([{ ...work, summary: evidence }]);
    expect(world.workerLogs.filter(({ code }) => code === "QUARANTINED")).toMatchObject([{ message: evidence }]);

    expect(await client.workers.restore(broken.id)).toEqual({ restored: 1 });
    await world.until(() => broken.health().ok);
    expect(restored).toEqual([work]);
    expect(await client.workers.restore(broken.id)).toEqual({ restored: 0 });
    expect(await failure(client.workers.restore("a".repeat(20)))).toMatchObject({ code: "NOT_FOUND" });
  }));

it("an answer that a later one has overtaken does not end a quarantine", () => {
  const events = [];
  const quarantines = new Quarantines({ logger: silentLogger, emit: (name) => events.push(name) }, "worker");
  quarantines.update({ now: 2, quarantined: [{ queue: "q", activity: "echo", summary: "It failed" }] });
  quarantines.update({ now: 1 });
  expect(events).toEqual(["quarantined"]);
  quarantines.update({ now: 3 });
  expect(events).toEqual(["quarantined", "restored"]);
});
