import { describe, expect } from "vitest";
import { crashPoints } from "../support/crash-points.ts";
import { expectTask, job, serve, started, UNHURRIED } from "../support/stage.ts";

/** Submits tasks to a worker that is already there, and expects each to run exactly once. */
function allRun(requests, { workerOptions = {}, check = (_world) => {}, ...scenario }) {
  return {
    arrange: (world) => serve(world, {}, workerOptions),
    async act(world) {
      const answers = await world.client().submitMany(requests.map((more, n) => job({ input: { n }, ...more })));
      await started(world, requests.length);
      return answers;
    },
    async check(world, answers) {
      for (const [n, { task }] of answers.entries()) expect(await task.result()).toEqual({ n });
      expect(world.runs).toHaveLength(requests.length);
      check(world);
    },
    ...scenario,
  };
}

describe("at every crash point", () => {
  crashPoints(
    "a rate limit holds",
    allRun([{}, {}], {
      config: { queues: [{ name: "q", rateLimit: { perSecond: 0.5 } }] },
      workerOptions: { concurrency: 2 },
      check: ({ runs }) => expect(runs[1].startedAt - runs[0].startedAt).toBeGreaterThan(1000),
    }),
  );

  crashPoints(
    "tasks with and without fairness keys and priorities all run",
    allRun([{ fairnessKey: "a" }, { fairnessKey: "b", fairnessWeight: 3 }, { priority: 5 }], {}),
  );

  crashPoints(
    "one slot drains several partitions",
    allRun([{}, {}, {}], { config: { queues: [{ name: "q", partitions: 2 }] } }),
  );

  crashPoints("the first keyed task of a backlog leaves no pointer behind", {
    config: UNHURRIED,
    arrange: (world) => world.client().submit(job()),
    act: (world) => world.client().submit(job({ fairnessKey: "a" })),
    check: (_world, task) => expectTask(task, { state: "parked" }),
  });

  crashPoints("a pause holds a task back until the queue is resumed", {
    arrange: (world) => serve(world),
    async act(world) {
      const client = world.client();
      await client.queues.pause("q");
      const task = await client.submit(job());
      await world.sleep("500ms");
      const runsWhilePaused = world.runs.length;
      await client.queues.resume("q");
      await started(world);
      return { task, runsWhilePaused };
    },
    async check(_world, { task, runsWhilePaused }) {
      expect(runsWhilePaused).toBe(0);
      await expectTask(task, { state: "completed" });
    },
  });

  crashPoints("a call is answered, from one run", {
    arrange: (world) => serve(world),
    act: (world) => world.client().call(job({ timeout: "10m" })),
    check(world, answer) {
      expect(answer).toEqual({ n: 1 });
      expect(world.runs).toHaveLength(1);
    },
  });

  crashPoints("a query that nobody serves fails, and never starts later", {
    act: (world) =>
      world
        .client()
        .query(job({ timeout: "2s" }))
        .catch((error) => error),
    async check(world, error) {
      // A fault may keep the reason from reaching the caller by its deadline.
      const tooLate = world.calls.some(({ fault }) => fault) ? ["TIMED_OUT", "WORKER_UNAVAILABLE"] : [];
      expect(["NO_RECENT_POLLER", ...tooLate]).toContain(error.code);
      await serve(world);
      await world.sleep("2s");
      expect(world.runs).toEqual([]);
    },
  });

  crashPoints("a drain releases a caller who waits for a worker", {
    async arrange(world) {
      const call = world.client().call(job({ timeout: "10m" }));
      const ended = call.catch((error) => error);
      await world.sleep("1s");
      return { ended };
    },
    act: (world) => world.client().drain(),
    check: async (_world, _acted, { ended }) => expect(await ended).toMatchObject({ code: "NOT_ACCEPTING" }),
  });
});
