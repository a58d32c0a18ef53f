import { describe, expect } from "vitest";
import { crashPoints } from "../support/crash-points.ts";
import { expectTask, job, serve, UNHURRIED } from "../support/stage.ts";

// Every run is also held to setting aside at most half of the workers, and to trials that are rare and free.
const RENDER = job({ activity: "render", retry: { initialDelay: 0 } });
const render = (world) => world.client().submit(RENDER);
const idle = (world) => world.until(() => world.functions.running === 0);
const isAside = (world, { id }) => world.table.items().some(({ pk, quarantined }) => pk === `W#${id}` && quarantined);
const eventIds = (world, type) =>
  new Set(world.events.filter((event) => event.type === type).map(({ detail }) => detail.eventId));

/** The calls about conduct, verdicts and events. */
const aboutConduct = ({ body, service }) => service === "events" || /conduct|"(VD|E)#/.test(body);

/** Has the broken worker fail some tasks, which the healthy one then completes. */
async function failSome(world, count) {
  const blocker = await world.client().submit(job({ activity: "block" }));
  const answers = await world.client().submitMany(Array(count).fill(RENDER));
  const hasRun = ({ task }) => world.runs.some(({ taskId, endedAt }) => taskId === task.id && endedAt);
  await world.until(() => answers.every(hasRun), { within: "15m" });
  await blocker.cancel();
  await Promise.all(answers.map(({ task }) => task.result()));
  await idle(world);
}

/** A healthy worker, and a broken one that has failed `failures` tasks. The fifth sets it aside. */
async function twoWorkers(world, failures) {
  const machine = { isMended: false };
  const block = (_input, ctx) => world.sleep("30m", ctx.signal);
  await serve(world, { render: () => "healthy", block });
  const broken = await serve(world, {
    render: () => (machine.isMended ? "mended" : Promise.reject(new Error("device lost"))),
  });
  await failSome(world, failures);
  expect(isAside(world, broken)).toBe(failures >= 5);
  return { broken, machine };
}

/** Submits a task that only the quarantined worker has room for, and waits for that worker to be tried. */
async function tryBroken(world, { broken }) {
  const before = world.runs.length;
  const task = await render(world);
  const wasTried = () => world.runs.slice(before).some(({ worker, endedAt }) => worker === broken && endedAt);
  await world.until(wasTried, { within: "15m" });
  return task;
}

const dueForTrial = (isMended) => async (world) => {
  const given = await twoWorkers(world, 5);
  given.machine.isMended = isMended;
  const blocker = await world.client().submit(job({ activity: "block" }));
  await world.sleep("31s");
  return { ...given, blocker };
};

describe("at every crash point", () => {
  crashPoints("a broken worker is quarantined with an event, if need be at its next failure", {
    async arrange(world) {
      const given = await twoWorkers(world, 4);
      return { ...given, blocker: await world.client().submit(job({ activity: "block" })) };
    },
    async act(world, { blocker }) {
      const task = await render(world);
      await world.until(() => world.runs.some(({ taskId }) => taskId === task.id), { within: "15m" });
      await world.sleep("300ms");
      await blocker.cancel();
      return task;
    },
    async check(world, task, { broken }) {
      expect(await task.result()).toBe("healthy");
      if (!isAside(world, broken)) await failSome(world, 1);
      expect(isAside(world, broken)).toBe(true);
      await world.until(() => eventIds(world, "WorkerQuarantined").size > 0);
      expect(eventIds(world, "WorkerQuarantined").size).toBe(1);
    },
    focus: aboutConduct,
  });

  crashPoints("a trial that fails costs its task nothing, and leaves the worker aside", {
    arrange: dueForTrial(false),
    async act(world, given) {
      const task = await tryBroken(world, given);
      await world.sleep("300ms");
      await given.blocker.cancel();
      return task;
    },
    async check(world, task, { broken }) {
      await expectTask(task, { state: "completed", result: "healthy", attempt: 1 });
      expect(isAside(world, broken)).toBe(true);
    },
    focus: (call) => aboutConduct(call) || call.body.includes("failedOn"),
  });

  crashPoints("a trial that succeeds restores the worker with an event, if need be at its next trial", {
    arrange: dueForTrial(true),
    async act(world, given) {
      const task = await tryBroken(world, given);
      await task.result();
      await idle(world);
      if (isAside(world, given.broken)) await tryBroken(world, given);
      await given.blocker.cancel();
      return task;
    },
    async check(world, task, { broken }) {
      expect(await task.result()).toBe("mended");
      expect(isAside(world, broken)).toBe(false);
      expect(eventIds(world, "WorkerRestored").size).toBe(1);
    },
    focus: aboutConduct,
  });

  crashPoints("an operator restores a worker, which takes the task that was waiting", {
    async arrange(world) {
      const given = await twoWorkers(world, 5);
      given.machine.isMended = true;
      const blocker = await world.client().submit(job({ activity: "block" }));
      const task = await render(world);
      await idle(world);
      await expectTask(task, { state: "parked" });
      return { ...given, blocker, task };
    },
    async act(world, { broken, blocker, task }) {
      await world.client().workers.restore(broken.id);
      expect(isAside(world, broken)).toBe(false);
      expect(await task.result()).toBe("mended");
      await blocker.cancel();
    },
    check: (world) => expect(eventIds(world, "WorkerRestored").size).toBe(1),
    focus: (call) => aboutConduct(call) || call.role === "operator",
  });

  crashPoints("a quarantined worker serves the waiting task when the last healthy one leaves", {
    async arrange(world) {
      const given = await twoWorkers(world, 5);
      given.machine.isMended = true;
      await world.client().submit(job({ activity: "block" }));
      const task = await render(world);
      await idle(world);
      return task;
    },
    async act(world, task) {
      await world.workers[0].stop({ grace: 0 });
      await task.result();
    },
    check: (_world, _acted, task) => expectTask(task, { result: "mended" }),
    config: UNHURRIED,
    focus: (call) => aboutConduct(call) || (call.operation !== "GetItem" && call.subject.startsWith("Q#")),
  });
});
