import { DeleteItemCommand } from "@aws-sdk/client-dynamodb";
import { describe, expect, it } from "vitest";
import fixture from "../fixtures/format-1.json" with { type: "json" };
import { job, serve } from "../support/stage.ts";
import { simulate } from "../support/world/index.ts";
import { failure } from "./sdk/stage.ts";

const kinds = (list: string[]) => [...new Set(list)].sort().join(" ");
const opened = { config: fixture.config, start: fixture.savedAt, seed: 99 };

describe("format version 1", () => {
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
