import { describe, expect } from "vitest";
import { crashPoints } from "../support/crash-points.ts";
import { expectTask, job, serve, started, UNHURRIED } from "../support/stage.ts";

const config = { queues: [...UNHURRIED.queues, { name: "new" }] };

describe("at every crash point", () => {
  crashPoints("a parked task is moved with its permit, and the one behind it in its group's line", {
    config,
    async arrange(world) {
      await serve(world, {}, { queues: ["new"], concurrency: 2 });
      const submit = () => world.client().submit(job({ group: { key: "g", ordered: true } }));
      return [await submit(), await submit()];
    },
    async act(world, tasks) {
      for (const task of tasks.toReversed()) await task.move({ queue: "new" });
      await started(world, 2);
    },
    async check(world, _acted, tasks) {
      for (const task of tasks) await expectTask(task, { state: "completed", queue: "new" });
      expect(world.runs[0].taskId).toBe(tasks[0].id);
    },
    focus: ({ operation }) => !/^(Get|BatchGet|Query|Receive)/.test(operation),
  });

  crashPoints("a task takes a free slot when its wait for a warm worker ends", {
    async arrange(world) {
      await serve(world);
      const holder = await world.client().submit(job({ activity: "hold", affinity: { key: "a" } }));
      await started(world);
      await serve(world);
      return holder;
    },
    async act(world, holder) {
      const task = await world.client().submit(job({ affinity: { key: "a", wait: "2s" } }));
      await started(world, 2);
      await holder.cancel();
      return task;
    },
    check: (_world, task) => expectTask(task, { state: "completed" }),
    focus: ({ subject, body }) => /^(WK|G)#/.test(subject) || /notBefore|warm/.test(body),
  });
});
