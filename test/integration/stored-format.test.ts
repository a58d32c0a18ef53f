import { DeleteItemCommand } from "@aws-sdk/client-dynamodb";
import { describe, expect, it } from "vitest";
import { inboxMessage } from "../../shared/protocol/workers.ts";
import fixture from "../fixtures/format-1.json" with { type: "json" };
import { job, serve } from "../support/stage.ts";
import { simulate } from "../support/world/index.ts";
import { collect, failure } from "./sdk/stage.ts";

const kinds = (list: string[]) => [...new Set(list)].sort().join(" ");
const docs = (kind: string) =>
  fixture.items.filter(({ pk }) => pk.S.startsWith(`${kind}#`)).map(({ doc }) => JSON.parse(doc.S));
const opened = { config: fixture.config, start: fixture.savedAt, seed: 99 };

describe("format version 1", () => {
  it("has a fixture with every kind of item, state and message", () => {
    expect(kinds(fixture.items.map(({ pk }) => pk.S.split("#")[0]))).toBe("B C E F G IN M P Q R SA SD SI SQ T W X");
    expect(kinds(docs("T").map(({ status }) => status?.state ?? "tombstone"))).toBe(
      "cancelled completed delayed failed parked running suspended tombstone",
    );
    expect(docs("T").some(({ owed }) => owed?.child)).toBe(true);
    expect(docs("T").some(({ status }) => status?.latest)).toBe(true);
    expect(docs("E").some(({ retryAt }) => retryAt)).toBe(true);
    const { timers, redrive, inbox } = fixture.messages;
    expect(kinds([...timers, ...redrive].map((body) => JSON.parse(body).type))).toBe("due match");
    expect(inbox.map((body) => inboxMessage.parse(JSON.parse(body)).type)).toEqual(["assign", "abort", "probe"]);
  });

  it("opens whole, and its work finishes", () =>
    simulate(opened, async (world) => {
      world.table.load(fixture.items);
      for (const [id, queue] of Object.entries(world.queues)) for (const body of fixture.messages[id]) queue.send(body);
      const client = world.client();
      const result = (id) => client.task(id).result();
      expect(await collect(client.tasks.list())).toHaveLength(
        docs("T").filter(({ id, request }) => id && !request).length,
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
      await world.until(() => world.table.dump().every(({ pk, ttl }) => ttl || !/^S[AID]#/.test(pk.S)));
      expect(world.logs.filter(({ level }) => level === "ERROR")).toEqual([]);
    }));

  it("has its workers found at once, also in a pool that a newer worker has joined first", () =>
    simulate({}, async (world) => {
      await serve(world);
      // This is what release 1 would have stored for that worker.
      const { dynamodb, resources } = world.platform();
      const items = world.table.dump();
      for (const { pk, sk } of items.filter(({ v }) => v.N === "2")) {
        await dynamodb.send(new DeleteItemCommand({ TableName: resources.tableName, Key: { pk, sk } }));
      }
      const profiles = items
        .filter(({ doc }) => doc?.S.includes('"enrolled":true') ?? false)
        .filter(({ v }) => v.N === "1");
      world.table.load(profiles.map((item) => ({ ...item, doc: { S: item.doc.S.replace(',"enrolled":true', "") } })));

      await world.worker({ queues: ["q"], activities: { other() {} } });
      expect(await world.client().query(job({ timeout: "500ms" }))).toEqual({ n: 1 });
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

  it("is still written for every item that owes nothing, with the fields that release 1 requires", () =>
    simulate({ config: { queues: [{ name: "q", taskEvents: true }] } }, async (world) => {
      const owing = new Set();
      world.table.watchers.add((_, item) => item?.doc?.S.includes('"effects"') && owing.add(item.v.N));
      const client = world.client();
      await client.schedules.put({ name: "s", cron: "0 0 * * *", queue: "q", activity: "echo" });
      await client.sequences.create({ name: "s", queue: "q", activity: "echo" });
      await client.sequences.append("s", [1]);
      await serve(world);
      await world.until(async () => (await client.sequences.describe("s")).checkpoint === 1);
      await world.sleep("1s");

      expect(owing).toEqual(new Set(["2"]));
      const items = world.table.dump();
      const inFormat2 = items.filter(({ v }) => v.N === "2");
      expect(kinds(inFormat2.map(({ pk, sk }) => pk.S[0] + sk.S[0]))).toBe("KW MK VW");
      const docAt = (prefix) => JSON.parse(items.find(({ pk }) => pk.S.startsWith(prefix)).doc.S);
      expect(docAt("Q#")).toMatchObject({ outbox: [] });
      expect(docAt("C#")).toMatchObject({ unannounced: [] });
      expect(docAt("SQ#")).toMatchObject({ owed: { file: [], start: [], announce: [], release: [] } });
    }));

  it("is not confused with a later version, whose items are refused by name", () =>
    simulate(opened, async (world) => {
      world.table.load(
        fixture.items.filter(({ pk }) => pk.S === "T#default#completed").map((item) => ({ ...item, v: { N: "3" } })),
      );
      const error = await failure(world.client().task("completed").describe());
      expect([error.code, error.message]).toEqual(["UNSUPPORTED_FORMAT", expect.stringContaining("format version 3")]);
    }));
});
