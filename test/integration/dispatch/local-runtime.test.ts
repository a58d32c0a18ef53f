import { setTimeout } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { startDeployment, until } from "../../support/local.ts";
import { failure } from "../sdk/stage.ts";
import { results, submitAll } from "./scene.ts";

// The other files of this folder go deeper, on virtual time. These run over sockets, each on a queue of its own.
describe("matching on the local runtime", () => {
  let local;
  let client;
  beforeAll(async () => {
    const queues = ["main", "fan", "order", "fair", "paused", "mixed", "asked"].map((name) => ({ name }));
    const special = [
      { name: "limited", rateLimit: { perSecond: 20 } },
      { name: "spread", partitions: 8 },
    ];
    local = await startDeployment({ config: { queues: [...queues, ...special] } });
    client = local.client();
  });
  afterAll(() => local.stop());

  /** Starts a worker, and gives the inputs that it has started. */
  async function serve(queue, more = {}) {
    const inputs = [];
    const echo = (input) => {
      inputs.push(input);
      return input;
    };
    await local.worker({ queues: [queue], concurrency: 1, ...more, activities: { echo, ...more.activities } });
    return inputs;
  }
  const eventsOf = (queue) => local.events().filter(({ detail }) => detail.queue === queue);

  it("parks with a true reason, announces it, and serves when a worker comes", async () => {
    const task = await client.submit({ queue: "main", activity: "echo", input: "hello" });
    expect(await task.describe()).toMatchObject({ state: "parked", reason: "NO_LIVE_POLLERS" });
    await serve("main");
    expect(await task.result()).toBe("hello");
    await until(() => eventsOf("main").length === 2);
    expect(eventsOf("main").map(({ type }) => type)).toEqual(["DispatchParked", "DispatchRestored"]);
  });

  it("never runs more than 3 on either of two workers under 200 concurrent submits", async () => {
    const loads = [0, 1].map(() => ({ now: 0, peak: 0 }));
    for (const load of loads) {
      const echo = async () => {
        load.peak = Math.max(load.peak, ++load.now);
        await setTimeout(2);
        load.now--;
      };
      await serve("fan", { concurrency: 3, activities: { echo } });
    }
    const submits = Array.from({ length: 200 }, () => client.submit({ queue: "fan", activity: "echo" }));
    expect(await results(await Promise.all(submits))).toHaveLength(200);
    expect(loads.map(({ peak }) => peak > 0 && peak <= 3)).toEqual([true, true]);
  });

  it("starts by priority and then in order, and describes the backlog", async () => {
    const tasks = await submitAll(client, 6, (input) => ({ queue: "order", input, priority: input % 2 ? 1 : 3 }));
    expect((await client.queues.describe("order")).backlog).toMatchObject({
      size: 6,
      estimated: false,
      byPriority: [
        { priority: 1, size: 3 },
        { priority: 3, size: 3 },
      ],
    });
    const inputs = await serve("order");
    await results(tasks);
    expect(inputs).toEqual([1, 3, 5, 0, 2, 4]);
  });

  it("interleaves a small tenant with a large one", async () => {
    const tenant = (index) => (index < 12 ? "big" : "small");
    const tasks = await submitAll(client, 15, (index) => ({
      queue: "fair",
      input: tenant(index),
      fairnessKey: tenant(index),
    }));
    const inputs = await serve("fair");
    await results(tasks);
    expect(inputs.slice(0, 6)).toEqual(["big", "small", "big", "small", "big", "small"]);
  });

  it("holds starts to the rate limit", async () => {
    await serve("limited", { concurrency: 10 });
    const tasks = await submitAll(client, 10, () => ({ queue: "limited" }));
    const submitted = Date.parse((await tasks[0].describe()).createdAt);
    await results(tasks);
    const finished = await Promise.all(tasks.map(async (task) => Date.parse((await task.describe()).finishedAt)));
    expect(Math.max(...finished) - submitted).toBeGreaterThanOrEqual(9 * 50);
  });

  it("parks under a pause, which only a query passes", async () => {
    await serve("paused");
    await client.queues.pause("paused");
    const task = await client.submit({ queue: "paused", activity: "echo", input: 1 });
    expect(await client.query({ queue: "paused", activity: "echo", input: 2 })).toBe(2);
    expect(await task.describe()).toMatchObject({ state: "parked", reason: "QUEUE_PAUSED" });
    await client.queues.resume("paused");
    expect(await task.result()).toBe(1);
  });

  it("strands nothing with 8 partitions and one slot", async () => {
    const tasks = await submitAll(client, 12, (input) => ({ queue: "spread", input }));
    const inputs = await serve("spread");
    expect(inputs).toEqual(await results(tasks));
  });

  it("runs short tasks through the slot that a long one leaves free", async () => {
    let release;
    const held = new Promise((resolve) => {
      release = resolve;
    });
    await serve("mixed", { concurrency: 2, activities: { hold: () => held } });
    const long = await client.submit({ queue: "mixed", activity: "hold" });
    await results(await submitAll(client, 20, () => ({ queue: "mixed" })));
    release("done");
    expect(await long.result()).toBe("done");
  });

  it("tells a query that nobody is there, and answers a call once somebody is", async () => {
    const request = { queue: "asked", activity: "echo", input: 3 };
    expect((await failure(client.query({ ...request, timeout: "1s" }))).code).toBe("NO_RECENT_POLLER");
    const [answer] = await Promise.all([client.call(request), serve("asked")]);
    expect(answer).toBe(3);
  });
});
