import { describe, expect, it } from "vitest";
import { Connection } from "../../sdk/connection/connection.ts";
import { INTERNALS } from "../../sdk/connection/internals.ts";
import format1 from "../fixtures/format-1.json" with { type: "json" };
import format2 from "../fixtures/format-2.json" with { type: "json" };
import { job, serve } from "../support/stage.ts";
import { simulate, type World } from "../support/world/index.ts";
import { failure } from "./sdk/stage.ts";

const startOf = (fixture) => ({ config: fixture.config, start: fixture.savedAt, seed: 99 });
const itemsUnder = (items, pattern: RegExp) => items.filter(({ pk, sk }) => pattern.test(`${pk.S} ${sk.S}`));
const stored = (world: World, pattern: RegExp) => itemsUnder(world.table.dump(), pattern);
const MEMBERSHIPS = /^M#.* W#/;

describe("the present format", () => {
  it("is the only one that is written, in items and in wake-ups", () =>
    simulate({ config: { queues: [{ name: "q", taskEvents: true, concurrency: 2 }] } }, async (world) => {
      const versions = new Set();
      world.table.watchers.add((_, item) => item && versions.add(Number(item.v.N)));
      const client = world.client();
      await client.schedules.put({ name: "s", cron: "0 0 * * *", queue: "q", activity: "echo" });
      await client.sequences.create({ name: "s", queue: "q", activity: "echo", fairnessKey: "k" });
      await client.sequences.append("s", ["x".repeat(500)]);
      await serve(world);
      await world.until(async () => (await client.sequences.describe("s")).checkpoint === 1);

      const wakeups = world.calls.filter(({ operation }) => operation === "SendMessageBatch");
      const bodies = wakeups.flatMap(({ request }) =>
        request.Entries.map(({ MessageBody }) => JSON.parse(MessageBody)),
      );
      expect(versions).toEqual(new Set([3]));
      expect(new Set(bodies.map(({ v }) => v))).toEqual(new Set([3]));
    }));

  it("keeps the fields that it does not know when it rewrites an item", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job({ id: "a", retry: { maxAttempts: 2 } }));
      const item = () => world.table.dump().find(({ pk }) => pk.S === "T#default#a");
      const doc = JSON.parse(item().doc.S);
      const later = { ...doc, novelty: 1, options: { retry: { ...doc.options.retry, novelty: 2 } } };
      world.table.load([{ ...item(), doc: { S: JSON.stringify(later) } }]);
      await serve(world);
      await task.result();
      expect(JSON.parse(item().doc.S)).toMatchObject({ novelty: 1, options: { retry: { novelty: 2 } } });
    }));

  it("is not confused with a later version, whose items are refused by name", () =>
    simulate(startOf(format1), async (world) => {
      world.table.load(itemsUnder(format1.items, /^T#default#completed /).map((item) => ({ ...item, v: { N: "4" } })));
      const error = await failure(world.client().task("completed").describe());
      expect([error.code, error.message]).toEqual(["UNSUPPORTED_FORMAT", expect.stringContaining("format version 4")]);
    }));
});

describe.each([
  { version: 1, fixture: format1 },
  { version: 2, fixture: format2 },
])("the workers of format $version", ({ fixture }) => {
  const load = (world: World) => world.table.load(itemsUnder(fixture.items, /^(WS?|M|K|VR?)#/));

  it("are found at once, also in a pool that a newer worker has joined first", () =>
    simulate(startOf(fixture), async (world) => {
      load(world);
      const earlier = stored(world, /^M#default#q W#/).map(({ doc }) => JSON.parse(doc.S).id);
      expect(earlier).not.toEqual([]);
      const newer = await world.worker({ queues: ["q"], activities: { other() {} } });
      const { workers } = await world.client().queues.describe("q");
      expect(workers.map(({ id }) => id).sort()).toEqual([...earlier, newer.id].sort());
      expect(stored(world, /^M#default#q W#/)).toEqual([]);
    }));

  it("leave no copy of their profiles in pools that nobody reads again", () =>
    simulate(startOf(fixture), async (world) => {
      load(world);
      expect(stored(world, MEMBERSHIPS)).not.toEqual([]);
      await world.until(() => stored(world, /^W#/).length === 0, { within: "2h" });
      expect(stored(world, MEMBERSHIPS)).toEqual([]);
    }));
});

it("a worker of format 2 keeps its inbox for assignments and aborts, has it made again, and takes it along", () =>
  simulate(startOf(format2), async (world) => {
    const connection = new Connection({ [INTERNALS]: world.internals(world.spawn("worker")) });
    world.table.load(itemsUnder(format2.items, /^(WS?|M|K|VR?)#/));
    const profiles = stored(world, /^W#/).map(({ doc }) => JSON.parse(doc.S));
    const { id, namespace, queues, activities } = profiles.find((each) => each.namespace === "series");
    const inbox = `taskberth_inbox_${id}`;
    const sent = () =>
      world.calls
        .filter(({ operation, subject, error }) => operation === "SendMessage" && subject === inbox && !error)
        .map(({ request }) => JSON.parse(request.MessageBody).type);

    const heartbeat = { holding: [], asOf: world.now, inboxMissing: true };
    await connection.worker("report", { worker: id, heartbeat });
    expect([...world.sqs.queues.keys()].filter((name) => name.includes("_inbox_"))).toEqual([inbox]);
    const task = await world.client({ namespace }).submit({ queue: queues[0], activity: activities[0] });
    await world.until(() => sent().includes("assign"), { within: "10s" });
    await task.cancel();
    expect(sent()).toEqual(["assign", "abort"]);
    await world.tick("expiry");
    expect(world.inboxes.has(id)).toBe(true);
    await connection.worker("deregister", { worker: id });
    expect(world.inboxes.has(id)).toBe(false);
  }));

describe("a group of format 2 with permits on pages", () => {
  const load = (world: World) => world.table.load(itemsUnder(format2.items, /^(G[RP]|T)#jobs#capped/));
  const describeGroup = (world: World) => world.client({ namespace: "jobs" }).groups.describe("capped");
  const holders = Array.from({ length: 9 }, (_, index) => `capped-${index + 1}`);

  it("keeps every permit that is held, and loses its pages", () =>
    simulate(startOf(format2), async (world) => {
      load(world);
      const descriptions = await Promise.all([describeGroup(world), describeGroup(world), describeGroup(world)]);
      for (const described of descriptions) expect(described.holders).toEqual(expect.arrayContaining(holders));
      expect(stored(world, /^GP#/)).toEqual([]);
    }));

  it.each([1, 2, 3])("does so too where the function dies after its write number %i", (fatal) =>
    simulate(startOf(format2), async (world) => {
      load(world);
      let writes = 0;
      world.intercept(({ operation }) => (/Put|Write/.test(operation) && ++writes === fatal ? "die" : undefined));
      expect((await describeGroup(world)).holders).toEqual(expect.arrayContaining(holders));
      expect(writes).toBeGreaterThanOrEqual(fatal);
      expect(stored(world, /^GP#/)).toEqual([]);
    }),
  );
});

describe("a child of format 2 whose slot still owes its report", () => {
  /** Stores the child's outcome as format 2 did, and lets the function die there. */
  async function reportedToADyingFunction(world: World) {
    const worker = await serve(world, { split: (_input, ctx) => ctx.fork([{ activity: "echo", input: "child" }]) });
    const isEnd = (item) => item?.pk.S.startsWith("T#default#cont:") && item.doc.S.includes('"reportChild"');
    const stop = world.intercept(({ request }) => (isEnd(request?.Item) ? "die" : undefined));
    const parent = await world.client().submit(job({ activity: "split" }));
    const { dk: _, dt: __, ...item } = await world.until(() => world.table.dump().find(isEnd));
    stop();
    const {
      outbox: ___,
      seat: { bank, ...seat },
      ...doc
    } = JSON.parse(item.doc.S);
    world.table.load([
      { ...item, v: { N: "2" }, doc: { S: JSON.stringify({ ...doc, seat: { ...seat, window: bank } }) } },
    ]);
    return { worker, parent };
  }

  it.each([
    ["sends its outcome again", () => {}],
    ["dies", (worker) => worker.kill()],
  ])("is heard by its fork when its worker %s", (_name, then) =>
    simulate({}, async (world) => {
      const { worker, parent } = await reportedToADyingFunction(world);
      then(worker);
      expect(await parent.result({ timeout: "3m" })).toEqual(["child"]);
    }),
  );
});
