// Small cases that hold the checks themselves to account: each is red for what it forbids, and quiet about what it allows.
import { describe, expect, it } from "vitest";
import { upTo } from "../../shared/protocol/collections.ts";
import {
  finishBehindHeartbeat,
  finishDuringOutage,
  IMPATIENT,
  runWhileThrottled,
  waitWhileCensusIsDown,
} from "../support/own-trouble.ts";
import { Promises } from "../support/promises/index.ts";
import { mutant } from "../support/simulation/mutants.ts";
import { job, serve, started } from "../support/stage.ts";
import { simulate } from "../support/world/index.ts";

describe("the eighth promise is broken", () => {
  it.for([
    {
      where: "a heartbeat's unsent runs are timed out",
      scene: finishDuringOutage,
      file: "shared/operations/reconcile.ts",
      find: "new Set(beat.unsent)",
      put: "new Set()",
      complaint: "its handler had ended in time",
    },
    {
      where: "a run is judged by when its heartbeat arrives",
      scene: finishBehindHeartbeat,
      file: "shared/operations/reconcile.ts",
      find: "Math.min(beat.asOf, ctx.now())",
      put: "ctx.now()",
      complaint: "its handler had ended in time",
    },
    {
      where: "a ping is all that an expiry asks for",
      scene: runWhileThrottled,
      file: "shared/workers/trouble.ts",
      find: "return ctx.now() - cutOffAt >=",
      put: "return ctx.now() >=",
      complaint: "was expired",
    },
    {
      where: "a lapsed lease is enough to refuse a backlog",
      scene: waitWhileCensusIsDown,
      config: IMPATIENT,
      file: "shared/matching/waits.ts",
      find: "if (!isProven) break;",
      put: "",
      complaint: "for want of a worker",
    },
  ])("where $where", async ({ scene, config, complaint, ...mutation }) => {
    const run = simulate({ config, handlers: await mutant(mutation) }, (world) => {
      new Promises(world);
      return scene(world);
    });
    await expect(run).rejects.toMatchObject({ promise: 8, message: expect.stringContaining(complaint) });
  });
});

it.for([
  {
    fault: "a cancelled run is left out",
    file: "shared/features.ts",
    find: ", recordEndedRun]",
    put: "]",
    complaint: "lacks run 2",
  },
  {
    fault: "a sleep is recorded as a suspend",
    file: "shared/tasks/outcomes.rules.ts",
    find: 'recordRun(task, "slept", now)',
    put: 'recordRun(task, "suspended", now)',
    complaint: "says that run 1 suspended",
  },
])("a task's record is found wrong where $fault", async ({ complaint, ...mutation }) => {
  const run = simulate({ handlers: await mutant(mutation) }, async (world) => {
    new Promises(world);
    await serve(world, { nap: (_, ctx) => (ctx.run === 1 ? ctx.sleep("1s") : world.sleep("1m", ctx.signal)) });
    const task = await world.client().submit(job({ activity: "nap" }));
    await started(world, 2);
    await task.cancel();
  });
  await expect(run).rejects.toMatchObject({ promise: 3, message: expect.stringContaining(complaint) });
});

it("the fifth promise lets a task wait while a worker that is never full drains a queue that it ranks higher", () =>
  simulate({ conditions: { latency: (service) => (service === "dynamodb" ? 20 : 4) } }, async (world) => {
    new Promises(world);
    const client = world.client();
    await client.submitMany(upTo(200).map(() => job({ queue: "first" })));
    const { id } = await client.submit(job({ queue: "second" }));
    const dice = world.dice("handlers");
    const echo = () => world.sleep(dice.between(0, 300));
    await serve(world, { echo }, { queues: ["first", "second"], concurrency: 10 });
    await started(world, 201);
    expect(world.runs.findIndex(({ taskId }) => taskId === id)).toBeGreaterThanOrEqual(190);
  }));

it("the fifth promise lets a task wait while each pass gives all its queue's free permits to those ahead of it", () => {
  const conditions = { latency: (service) => (service === "dynamodb" ? 20 : 4) };
  return simulate({ conditions, config: { queues: [{ name: "q", concurrency: 10 }] } }, async (world) => {
    new Promises(world);
    const dice = world.dice("handlers");
    await serve(world, {}, { activities: { last: () => {} } });
    await serve(world, { echo: () => world.sleep(dice.between(0, 300)) }, { concurrency: 20 });
    const ahead = upTo(200).map(() => job({ priority: 1 }));
    await world.client().submitMany([...ahead, job({ activity: "last", priority: 5 })]);
    await started(world, 201);
    const last = world.runs.find(({ activity }) => activity === "last");
    expect(last.startedAt - world.runs[0].startedAt).toBeGreaterThan(2500);
  });
});
