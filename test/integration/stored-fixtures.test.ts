import { gunzipSync } from "node:zlib";
import { describe, expect, it } from "vitest";
import { inboxMessage } from "../../shared/protocol/workers.ts";
import { createInbox } from "../../shared/workers/inboxes.ts";
import { LARGE, review } from "../fixtures/format/answers.ts";
import format1 from "../fixtures/format-1.json" with { type: "json" };
import format2 from "../fixtures/format-2.json" with { type: "json" };
import format3 from "../fixtures/format-3.json" with { type: "json" };
import { serve } from "../support/stage.ts";
import { simulate } from "../support/world/index.ts";
import { collect, failure } from "./sdk/stage.ts";

const kinds = (list: string[]) => [...new Set(list)].sort().join(" ");
const itemKinds = ({ items }) => kinds(items.map(({ pk }) => pk.S.split("#")[0]));
const docs = ({ items }, kind: string) =>
  items.filter(({ pk }) => pk.S.startsWith(`${kind}#`)).map(({ doc }) => JSON.parse(doc.S));
const numbered = (name: string, from: number, to: number) =>
  Array.from({ length: to - from + 1 }, (_, index) => `${name}-${from + index}`);

/** Runs a test in a deployment that starts as the fixture was saved. Its workers have died, and left their inboxes. */
function opened(fixture, test) {
  return simulate({ config: fixture.config, start: fixture.savedAt, seed: 99 }, async (world) => {
    await Promise.all(docs(fixture, "W").map((worker) => createInbox(world.platform(), worker)));
    world.table.load(fixture.items);
    for (const [key, body] of Object.entries(fixture.gzippedObjects ?? {})) {
      world.bucket.objects.set(key, gunzipSync(Buffer.from(body, "base64")));
    }
    for (const [id, queue] of Object.entries(world.queues)) for (const body of fixture.messages[id]) queue.send(body);
    await test(world);
    expect(world.logs.filter(({ level }) => level === "ERROR")).toEqual([]);
  });
}

describe.each([
  { version: 1, fixture: format1 },
  { version: 2, fixture: format2 },
  { version: 3, fixture: format3 },
])("the fixture of format $version", ({ version, fixture }) => {
  it("has every state of a task, and every kind of message", () => {
    expect(kinds(docs(fixture, "T").map(({ status }) => status?.state ?? "tombstone"))).toBe(
      "cancelled completed delayed failed parked running suspended tombstone",
    );
    expect(docs(fixture, "T").some(({ status }) => status?.latest)).toBe(true);
    expect(docs(fixture, "E").some(({ retryAt }) => retryAt)).toBe(true);
    const { timers, redrive, inbox } = fixture.messages;
    expect(kinds([...timers, ...redrive].map((body) => JSON.parse(body).type))).toBe("due match");
    expect(inbox.map((body) => inboxMessage.parse(JSON.parse(body)).type)).toEqual(["assign", "abort", "probe"]);
  });

  // Earlier formats recorded only the runs that went wrong.
  it.runIf(version < 3)(
    "describes the runs that it has, counts the others as dropped, and records those that follow",
    () =>
      opened(fixture, async (world) => {
        const client = world.client();
        const described = (id) => client.task(id).describe();
        expect(await described("completed")).toMatchObject({ runs: [], runsDropped: 1 });
        const { runs, startedAt, worker } = await described("running");
        expect(runs.at(-1)).toMatchObject({ readyAt: startedAt, startedAt, worker });

        const [{ error, ...failed }] = (await described("retrying")).attempts;
        await serve(world, { flaky: (input) => input });
        await client.task("retrying").runNow();
        await client.task("retrying").result();
        expect(await described("retrying")).toMatchObject({
          runs: [{ ...failed, readyAt: failed.startedAt, outcome: "failed", error }, { outcome: "completed" }],
          runsDropped: 0,
        });
      }),
  );

  it("opens whole, and its plain tasks, schedules and sequences finish", () =>
    opened(fixture, async (world) => {
      const client = world.client();
      const result = (id) => client.task(id).result();
      expect(await collect(client.tasks.list())).toHaveLength(
        docs(fixture, "T").filter(({ id, request, namespace }) => id && !request && namespace === "default").length,
      );
      expect(await client.sequences.describe("ledger")).toMatchObject({ head: 3, checkpoint: 1, blockedAt: 2 });
      expect(await collect(client.intake.list())).toHaveLength(1);
      expect((await collect(client.schedules.list())).map(({ name }) => name)).toEqual(["daily", "hourly"]);
      expect(await client.queues.describe("paused")).toMatchObject({ paused: true, rateLimit: { perSecond: 100 } });

      const echo = (input) => input;
      const activities = {
        flaky: echo,
        item: echo,
        approve: (_input, ctx) => ctx.resumeValue,
        hold: (_input, ctx) => ctx.lastProgress,
      };
      await serve(world, activities, { queues: ["q", "waiting", "limited", "paused"], node: "gpu", concurrency: 4 });
      await client.queues.resume("paused");
      await client.task("suspended").resume("yes", { key: "approval" });
      await client.task("chained").resume("at last");
      await client.sequences.retry("ledger", 2);
      await world.sleep("3m");
      await world.skip("30m");

      const echoes =
        "completed retrying delayed pinned paused parked keyed limited-1 limited-2 unannounced undelivered from-intake";
      for (const id of echoes.split(" ")) expect(await result(id)).toBe(id);
      for (const id of ["large", "continuing"]) expect(await result(id)).toBe("x".repeat(400));
      for (const id of ["running", "suspect"]) expect(await result(id)).toEqual({ step: 1 });
      expect([await result("suspended"), await result("call:call00000000"), await result("call:query0000000")]).toEqual(
        ["yes", "call", "query"],
      );
      expect(await result("chained")).toBe("at last");
      expect((await failure(result("failed"))).code).toBe("REJECTED");
      for (const id of ["cancelled", "aborted"]) expect((await failure(result(id))).code).toBe("CANCELLED");
      await world.until(() => world.runs.some(({ taskId }) => taskId === "sched:hourly:20270104T093000Z"));
      expect((await client.sequences.describe("ledger")).checkpoint).toBe(3);
      expect(await collect(client.workers.list())).toHaveLength(1);
      expect(world.events.some(({ type, detail }) => type === "DispatchParked" && detail.activity === "item")).toBe(
        true,
      );
      await world.skip("1h");
      await world.until(() => world.table.dump().every(({ pk, ttl }) => ttl || !/^SA#|^S[ID]#default#/.test(pk.S)));
    }));
});

it("has every kind of item in the fixture of format 1", () => {
  expect(itemKinds(format1)).toBe("B C E F G IN M P Q R SA SD SI SQ T W X");
  expect(docs(format1, "T").some(({ owed }) => owed?.child)).toBe(true);
});

describe("what format 2 adds", () => {
  it("is in its fixture, with every kind of item and of owed effect", () => {
    expect(itemKinds(format2)).toBe("B C E F FK FL G GP GR IN K M P Q R SA SD SI SQ T TG U V VD VR W WS X");
    const owed = ["T", "SQ"].flatMap((kind) => docs(format2, kind)).flatMap(({ outbox }) => outbox?.effects ?? []);
    expect(kinds(owed.map(({ type }) => type))).toBe(
      "collectInputs createTask fileInputs keepPermit publishEvent releaseTask reportChild reportItem settleFork startItems updateChain wakeSuccessor",
    );
    expect(docs(format2, "T").some(({ status }) => status?.rounded)).toBe(true);
    expect(format2.items.some(({ earmark }) => earmark)).toBe(true);
  });
});

describe.each([
  { version: 2, fixture: format2 },
  { version: 3, fixture: format3 },
])("the jobs and the fleet of format $version", ({ fixture }) => {
  it("opens with its forks, groups, keys and tags, and their work finishes", () =>
    opened(fixture, async (world) => {
      const client = world.client({ namespace: "jobs" });
      const result = (id) => client.task(id).result();
      expect(await collect(client.workers.list())).toMatchObject([{ concurrency: 100 }]);
      expect(await client.groups.describe("capped")).toMatchObject({ concurrency: 10, waiting: 2 });
      expect(await client.groups.describe("held")).toMatchObject({ paused: true, concurrency: 3, waiting: 1 });
      expect(await collect(client.tasks.list({ tags: { tenant: "acme" } }))).toMatchObject([{ id: "tagged" }]);
      const again = await client.submit({ queue: "q", activity: "echo", unique: { key: "once" } });
      expect([again.id, again.created]).toEqual(["unique", false]);

      const activities = {
        hold: (input, ctx) => ctx.headers.trace ?? input,
        refuse: (input) => input,
        approve: (_input, ctx) => ctx.resumeValue,
        gather: async (_input, ctx) => (await collect(ctx.children())).map((child) => child.result),
      };
      await serve(world, activities, { namespace: "jobs", concurrency: 4 });
      await client.groups.resume("held");
      await client.task("broken").retry();
      await world.sleep("3m");
      expect(await client.task("second").describe()).toMatchObject({ reason: "GROUP_AT_LIMIT" });
      await client.task("first").resume("first");
      await world.skip("30m");

      for (const id of [...numbered("capped", 1, 11), "first", "second", "paced-2", "held", "unique", "successor"]) {
        expect(await result(id)).toBe(id);
      }
      expect(await result("tagged")).toBe("abc");
      expect(await result("joining")).toEqual(["a", ["b", "c"], "d", "e"]);
      expect(await result("broken")).toEqual(["a", "b"]);
      expect(await result("bereft")).toEqual([null, "b"]);
      expect(await collect(client.tasks.list({ parent: "stopping" }))).toMatchObject([{ state: "cancelled" }]);
      await world.until(async () => (await client.groups.describe("capped")).running === 0, { within: "15m" });
    }));

  it("opens with its labels, units and quarantine, and their work finishes", () =>
    opened(fixture, async (world) => {
      const client = world.client({ namespace: "machines" });
      const workers = await collect(client.workers.list());
      expect(workers.flatMap(({ quarantined }) => quarantined ?? [])).toMatchObject([{ activity: "render" }]);
      expect(workers).toContainEqual(
        expect.objectContaining({ labels: { gpu: "a10g", vram: 24 }, resources: { gpu: 2 } }),
      );
      expect(await client.task("unserved").describe()).toMatchObject({ reason: "POLLERS_INCOMPATIBLE" });

      const echo = (input) => input;
      const offer = { labels: { gpu: "l4", disk: 100 }, resources: { gpu: 2 } };
      await serve(world, { render: echo, block: echo, hold: echo }, { namespace: "machines", ...offer });
      for (const id of [
        "avoiding",
        "blocking",
        "one-unit",
        "earmarking",
        "unserved",
        "on-disk",
        ...numbered("rounded", 0, 8),
      ]) {
        expect(await client.task(id).result()).toBe(id);
      }
    }));

  it("opens with what its sequences and chains owe, and they go on", () =>
    opened(fixture, async (world) => {
      const client = world.client({ namespace: "series" });
      await serve(world, {}, { namespace: "series" });
      await world.sleep("3m");

      expect(await collect(client.sequences.list())).toMatchObject([
        { name: "skipping", checkpoint: 1 },
        { name: "uncollected", checkpoint: 1 },
        { name: "unfiled", checkpoint: 1 },
        { name: "untold", checkpoint: 0, blockedAt: 1 },
      ]);
      expect(await client.task("relayed").result()).toBe("relayed");
      const items = world.table.items().filter(({ pk }) => pk.includes("#series#"));
      expect(items.filter(({ doc }) => doc?.includes('"effects"'))).toEqual([]);
    }));
});

describe("what format 3 adds", () => {
  it("is in its fixture", () => {
    expect(itemKinds(format3)).toBe(
      "B C E F FK FL G GR H IN J K L M O P Q QP R SA SD SI SP SQ ST T TG U V VD VR W WK WS X",
    );
  });

  it("opens with its steps, streams, objects, cleanups and deletions, and their work finishes", () =>
    opened(format3, async (world) => {
      const client = world.client({ namespace: "answers" });
      const result = (id) => client.task(id).result();
      const [run] = (await client.task("retrying").describe()).runs;
      expect(run.error.message).toHaveLength(1000);
      const echo = (input) => input;
      const activities = { review: review("second draft"), flaky: echo, hold: echo, undo: echo };
      await serve(world, activities, { namespace: "answers", queues: ["q", "capped"], concurrency: 4 });
      await client.task("reviewed").resume("yes", { key: "editor" });
      await world.sleep("3m");
      await world.skip("30m");

      expect(await result("reviewed")).toEqual(["first draft", "yes"]);
      const chunks = await collect(client.task("reviewed").stream());
      expect(chunks.map(({ value }) => value)).toEqual(["first draft", "first draft"]);
      expect(await result("large")).toEqual(LARGE);
      for (const id of ["retrying", "warming", "wishing", "moved"]) expect(await result(id)).toBe(id);
      expect(await result((await client.task("undone").describe()).cleanup.id)).toBe("undo");
      await world.until(() => world.table.dump().every(({ sk }) => sk.S !== "D"), { within: "15m" });
      for (const id of ["erased", "erasing"])
        expect((await failure(client.task(id).describe())).code).toBe("NOT_FOUND");
    }));
});
