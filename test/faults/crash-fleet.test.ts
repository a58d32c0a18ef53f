import { describe, expect } from "vitest";
import { crashPoints } from "../support/crash-points.ts";
import { expectTask, job, serve } from "../support/stage.ts";

const completes = (_world, task) => expectTask(task, { state: "completed", result: { n: 1 } });

describe("at every crash point", () => {
  crashPoints("a worker with banks registers, runs a task and leaves", {
    async act(world) {
      const worker = await serve(world, {}, { concurrency: 65 });
      const task = await world.client().submit(job());
      await task.result();
      await worker.stop();
      return task;
    },
    check: completes,
  });

  crashPoints("a roll call finds a dead worker with banks, whose task goes elsewhere", {
    config: { workerLease: "3s" },
    async arrange(world) {
      const doomed = await serve(world, { echo: (_input, ctx) => world.sleep("1h", ctx.signal) }, { concurrency: 65 });
      const task = await world.client().submit(job());
      // By now the worker's own check is a routine one, an hour ahead.
      await world.sleep("5s");
      doomed.kill();
      return { task, doomed };
    },
    act: (world, { doomed }) => world.until(() => !world.inboxes.get(doomed.id), { within: "15m" }),
    async check(world, _acted, { task }) {
      await serve(world);
      expect(await task.result()).toEqual({ n: 1 });
    },
  });

  crashPoints("a worker that joins while its empty kind is being removed can be found", {
    async arrange(world) {
      await (await serve(world)).stop();
      const kind = () =>
        JSON.parse(world.table.dump().find(({ pk, sk }) => pk.S.startsWith("M#") && sk.S.startsWith("K#")).doc.S);
      await world.until(() => kind().emptySince);
      await world.sleep(kind().checkAt - world.now - 30);
    },
    async act(world) {
      await serve(world);
      await world.sleep("2s");
    },
    async check(world) {
      await world.sleep("15s");
      const task = await world.client().submit(job({ activity: "hold" }));
      await expectTask(task, { state: "running" });
    },
  });
});
