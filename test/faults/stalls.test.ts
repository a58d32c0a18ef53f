import { describe, expect, it } from "vitest";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { CALM } from "../support/world/conditions.ts";
import { simulate } from "../support/world/index.ts";

// Every time here is virtual. FULL_SIZE=1 takes the larger of two sizes, which costs more CPU.
const size = (usual, full) => (process.env.FULL_SIZE ? full : usual);
const PROMPT_MS = 2 * SECOND;

const job = (id, more = {}) => ({ id, queue: "q", activity: "work", ...more });
const jobs = (count, more = (_index) => ({})) => Array.from({ length: count }, (_, n) => job(`t${n}`, more(n)));
const patient = (queue = {}) => ({ config: { queues: [{ name: "q", policy: "durable_pending", ...queue }] } });
const pointers = (world) => world.table.items().filter(({ pk }) => pk.startsWith("B#"));
const runOf = (world, id) => world.until(() => world.runs.find(({ taskId }) => taskId === id));

/** A worker whose tasks take as long as their input says. */
const serve = (world, options = {}) =>
  world.worker({ queues: ["q"], concurrency: 1, activities: { work: (ms) => world.sleep(ms ?? 0) }, ...options });

/** Fills the slot of a one-slot worker, until the function that it returns is called. */
async function occupySlot(world) {
  const release = new AbortController();
  await serve(world, { activities: { work: () => world.sleep("1h", release.signal) } });
  await world.client().submit(job("occupant"));
  await runOf(world, "occupant");
  return () => release.abort();
}

/** Submits tasks from a client that dies, together with its function, just before the first task would be written. */
async function submitHalf(world, requests) {
  let died = false;
  const stopIntercepting = world.intercept((call) => {
    if (call.role !== "submit" || !/^(Put|Update)Item$/.test(call.operation)) return;
    if (!call.subject.startsWith("T#")) return;
    world.calls.findLast(({ role }) => role === "producer").actor.kill();
    call.actor.kill();
    died = true;
    return "fail";
  });
  void world.client({ role: "producer" }).submitMany(requests);
  await world.until(() => died);
  stopIntercepting();
  expect(pointers(world).length).toBeGreaterThan(0);
}

const LANES = [
  { lane: "the plain lane", partitions: 1, options: () => ({}) },
  { lane: "the keyed lane", partitions: 1, options: (n) => ({ fairnessKey: `tenant${n % 50}` }) },
  { lane: "both lanes of four partitions", partitions: 4, options: (n) => (n % 2 ? { fairnessKey: `k${n}` } : {}) },
];

describe.for(LANES)("a task at the back of $lane", ({ partitions, options }) => {
  // The low priority puts it behind every other row, whatever their keys.
  const last = job("last", { ...options(1), priority: 5 });

  it("starts promptly behind tasks that are overdue after a long pause", () =>
    simulate(patient({ partitions }), async (world) => {
      const client = world.client();
      await client.queues.pause("q");
      await client.submitMany(
        jobs(size(100, 300), (n) => ({ ...options(n), input: 40 * SECOND, scheduleToStartTimeout: "30s" })),
      );
      // Tasks are looked at less often as a pause goes on, so these are not due when they become overdue.
      await world.skip("24m");
      await world.sleep("1m");
      await serve(world);
      await client.queues.resume("q");
      const first = await world.until(() => world.runs[0]);
      await client.submit(last);
      const { startedAt } = await runOf(world, "last");
      expect(startedAt - first.endedAt).toBeLessThanOrEqual(PROMPT_MS);
      expect(world.runs).toHaveLength(2);
    }));

  it.for(["0s", "3s", "40s"])("starts promptly behind the pointers of a submit that died %s ago", (age) =>
    simulate(patient({ partitions }), async (world) => {
      const freeSlot = await occupySlot(world);
      await submitHalf(world, jobs(500, options));
      await world.client().submit(last);
      await world.sleep(age);
      freeSlot();
      const freeAt = world.now;
      expect((await runOf(world, "last")).startedAt - freeAt).toBeLessThanOrEqual(PROMPT_MS);
    }),
  );

  it("starts promptly behind the pointers of tasks that have ended", () =>
    simulate(patient({ partitions }), async (world) => {
      const client = world.client();
      const freeSlot = await occupySlot(world);
      const requests = jobs(size(200, 1000), options);
      await client.submitMany(requests);
      const rows = world.table.dump().filter(({ pk }) => pk.S.startsWith("B#"));
      await client.submit(last);
      await Promise.all(requests.map(({ id }) => client.task(id).cancel()));
      // This is what is left if each function dies between ending its task and removing its pointer.
      world.table.load(rows);
      freeSlot();
      const freeAt = world.now;
      expect((await runOf(world, "last")).startedAt - freeAt).toBeLessThanOrEqual(PROMPT_MS);
    }));
});

describe("a large submit", () => {
  it("is slow but steady while each DynamoDB call takes 1.5 s", () =>
    simulate(patient(), async (world) => {
      const requests = jobs(size(500, 1000));
      await serve(world);
      world.conditions.latency = (service) => (service === "dynamodb" ? 750 : CALM.latency(service));
      const written = new Set();
      world.table.watchers.add((_, item) => item?.pk.S.startsWith("B#") && written.add(item.pk.S + item.sk.S));
      const began = world.now;
      const answers = await world.client().submitMany(requests);
      await world.until(() => world.runs[0]);
      const timedOut = world.invocations.filter((each) => each.function === "submit" && each.outcome === "timedOut");
      expect.soft(answers.filter(({ ok }) => !ok).length, "tasks answered as failed").toBe(0);
      expect.soft(timedOut.length, "submits that timed out").toBe(0);
      expect.soft(written.size, "pointers written").toBeLessThanOrEqual(requests.length);
      // A minute is 40 calls in a row, which is ample for one submit and one match.
      expect.soft(world.runs[0].startedAt - began, "the wait for the first start").toBeLessThanOrEqual(MINUTE);
    }));

  it.for(LANES)("costs no more and adds no pointers when it is repeated, in $lane", ({ partitions, options }) =>
    simulate(patient({ partitions }), async (world) => {
      const submit = async () => {
        const from = world.calls.length;
        const answers = await world.client().submitMany(jobs(100, options));
        expect(answers.every(({ ok }) => ok)).toBe(true);
        return world.calls.slice(from).filter(({ role }) => role === "submit").length;
      };
      const firstCost = await submit();
      let added = 0;
      world.table.watchers.add((before, after) => !before && after.pk.S.startsWith("B#") && added++);
      expect.soft(await submit(), "calls").toBeLessThanOrEqual(firstCost);
      expect.soft(added, "pointers added").toBe(0);
    }),
  );

  it.for(["node", "queue"])("is answered promptly when each task has a new %s", (field) =>
    simulate({}, async (world) => {
      const requests = jobs(size(150, 500), (n) => ({ [field]: `new${n}` }));
      const began = world.now;
      const answers = await world.client().submitMany(requests);
      expect.soft(world.now - began).toBeLessThanOrEqual(PROMPT_MS);
      expect(answers.filter(({ ok }) => !ok)).toEqual([]);

      // No follow-up was dropped: each address is announced, long before a sweep would have to step in.
      const announced = () => new Set(world.events.map(({ detail }) => detail[field]).filter(Boolean));
      await world.until(() => announced().size === requests.length, { within: "25s" });
    }),
  );
});

describe("many tasks that are due at one instant", () => {
  it("are each armed once, from further ahead than a message can be delayed", () =>
    simulate(patient(), async (world) => {
      const runAt = new Date(world.now + 20 * MINUTE);
      const requests = jobs(size(20, 5000), () => ({ runAt }));
      await world.client().submitMany(requests);
      await world.sleep("21m");
      const armed = world.calls
        .filter(({ operation }) => operation.startsWith("SendMessage"))
        .flatMap(({ request }) => request.Entries ?? [request])
        .flatMap(({ MessageBody }) => MessageBody.match(/T#default#t\d+/g) ?? []);
      expect(pointers(world)).toHaveLength(requests.length);
      expect(armed).toHaveLength(requests.length);
    }));

  it("do not hold up another queue's timer", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const dueAt = world.now + 2 * MINUTE;
      await client.submitMany(jobs(size(3500, 5000), () => ({ runAt: new Date(dueAt) })));
      await serve(world, { queues: ["other"] });
      const otherDueAt = dueAt + SECOND;
      await client.submit(job("other", { queue: "other", runAt: new Date(otherDueAt) }));
      await world.sleep(otherDueAt - world.now);
      expect((await runOf(world, "other")).startedAt - otherDueAt).toBeLessThanOrEqual(PROMPT_MS);
    }));
});

describe("matching", () => {
  it("still starts a task when a whole pass no longer fits in the time that an invocation keeps in hand", () =>
    simulate(patient(), async (world) => {
      const client = world.client();
      await serve(world);
      await client.queues.pause("q");
      await client.submit(job("slow"));
      world.conditions.latency = (service) => (service === "dynamodb" ? 1300 : CALM.latency(service));
      await client.queues.resume("q");
      await world.until(() => world.runs[0], { within: "2m" });
      expect(world.invocations.filter((each) => each.function === "dispatch").length).toBeLessThan(20);
    }));

  it("gives a slot that a hung handler releases to the next task at once", () =>
    simulate(patient(), async (world) => {
      const client = world.client();
      await serve(world);
      await client.queues.pause("q");
      await client.submit(job("hung", { input: 7 * SECOND, timeout: "1s", retry: { maxAttempts: 1 } }));
      await client.submit(job("next"));
      await client.queues.resume("q");
      const { startedAt } = await runOf(world, "next");
      expect(startedAt - world.runs[0].endedAt).toBeLessThan(SECOND / 2);
    }));

  it("does not go to and fro between addresses that have nothing to start", () =>
    simulate(patient(), async (world) => {
      const client = world.client();
      await client.queues.pause("q");
      for (const activity of ["x", "y"]) {
        await client.submit(job(activity, { activity }));
        // This leaves the address a lane that a pause does not stop.
        await client.query({ queue: "q", activity, timeout: "1s" }).catch(() => {});
        await world.sleep(1700);
      }
      for (const activity of [..."xxxxyyyy"]) await serve(world, { activities: { [activity]() {} } });
      const before = world.calls.length;
      await world.sleep("1m");
      const gateWrites = world.calls.slice(before).filter(({ subject }) => subject.startsWith("G#"));
      // Each of 48 heartbeats, and each of a dozen checks, runs one pass of two or three writes.
      expect(gateWrites.length).toBeLessThan(200);
    }));
});

describe("the reason for a wait", () => {
  it.for([{}, { rateLimit: { perSecond: 100 } }])("is DISPATCH_DELAYED beside a free slot, with %j", (queue) =>
    simulate(patient(queue), async (world) => {
      const client = world.client();
      const task = await client.submit(job("waiting"));
      // No function can write the task, so none can hand it over.
      world.intercept((call) =>
        /^(Put|Update)Item$/.test(call.operation) && /T#default#waiting|SET slots\./.test(call.body)
          ? "fail"
          : undefined,
      );
      const worker = await serve(world, { concurrency: 100 });
      await world.sleep("3s");
      const { workers, unserved } = await client.queues.describe("q");
      expect(workers).toMatchObject([{ id: worker.id, status: "active" }]);
      expect(workers[0].slotsInUse).toBeLessThan(100);
      expect.soft(await task.describe()).toMatchObject({ state: "parked", reason: "DISPATCH_DELAYED" });
      expect.soft(unserved).toMatchObject([{ reason: "DISPATCH_DELAYED" }]);
    }),
  );

  it("is NO_QUEUE_DECLARATION, with the nearest name, for a continuation on a misspelt queue", () =>
    simulate({ config: { queues: [{ name: "q" }, { name: "invoices" }] } }, async (world) => {
      const client = world.client();
      const work = (_input, ctx) => ctx.continueWith({ queue: "invoces", activity: "send" });
      await serve(world, { activities: { work } });
      const task = await client.submit(job("first"));
      const next = await world.until(async () => (await task.describe()).continuedAs);
      await world.sleep("10s");
      const why = { reason: "NO_QUEUE_DECLARATION", nearestQueue: "invoices" };
      expect.soft(await client.task(next).describe()).toMatchObject({ state: "parked", ...why });
      expect.soft((await client.queues.describe("invoces")).unserved).toMatchObject([why]);
    }));
});
