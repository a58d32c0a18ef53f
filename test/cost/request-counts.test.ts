import { GetItemCommand, PutItemCommand, QueryCommand } from "@aws-sdk/client-dynamodb";
import { SendMessageCommand } from "@aws-sdk/client-sqs";
import { describe, expect, it } from "vitest";
import {
  oneExpiry,
  onLargeWorker,
  rareListing,
  registeringAtOnce,
  steadyFleet,
  toBusyNodes,
} from "../bench/fleet-scenarios.ts";
import { Meter } from "../bench/meter.ts";
import { dollars, HOURS_A_MONTH } from "../bench/prices.ts";
import { atRest, bySyncMatch, throughBacklog } from "../bench/scenarios.ts";
import { simulate } from "../support/world/index.ts";

const perMillion = ({ ledger, tasks }) => (dollars(ledger.total) / tasks) * 1e6;

describe("the meter", () => {
  it("bills by size, with indexes and failed conditions", () =>
    simulate({}, async (world) => {
      const { dynamodb, sqs, resources } = world.platform();
      const TableName = resources.tableName;
      const Key = { pk: { S: "a" }, sk: { S: "b" } };
      const item = (bytes, due) => ({ ...Key, v: { S: "x".repeat(bytes) }, dk: { S: "d" }, dt: { N: due } });
      async function billed(client, command) {
        const meter = new Meter(world);
        await client.send(command).catch((error) => expect(error.name).toBe("ConditionalCheckFailedException"));
        return meter.stop().total;
      }
      const put = (Item, ConditionExpression) =>
        billed(dynamodb, new PutItemCommand({ TableName, Item, ConditionExpression }));
      expect(await put(item(5000, "1"))).toMatchObject({ requests: 1, writeUnits: 5 + 1 });
      expect(await put(item(5000, "2"))).toMatchObject({ writeUnits: 5 + 2 });
      expect(await put(Key, "attribute_not_exists(pk)")).toMatchObject({ writeUnits: 5, lostWrites: 1 });
      expect(await billed(dynamodb, new GetItemCommand({ TableName, Key, ConsistentRead: true }))).toMatchObject({
        readUnits: 2,
      });
      const query = { TableName, KeyConditionExpression: "pk = :a", ExpressionAttributeValues: { ":a": Key.pk } };
      expect(await billed(dynamodb, new QueryCommand(query))).toMatchObject({ readUnits: 1 });
      expect(await put(Key)).toMatchObject({ writeUnits: 5 + 1 });
      const message = { QueueUrl: resources.queueUrls.timers, MessageBody: "x".repeat(65 * 1024), DelaySeconds: 900 };
      expect(await billed(sqs, new SendMessageCommand(message))).toMatchObject({ requests: 1, sqsRequests: 2 });
    }));
});

describe("what AWS is asked to do", () => {
  it("takes a task through a backlog in 4.5 requests, for $5 a million", async () => {
    const run = await throughBacklog({ tasks: 300 });
    expect(run.ledger.total.requests / run.tasks).toBeLessThanOrEqual(4.5);
    expect(perMillion(run)).toBeLessThanOrEqual(5);
  });

  it("starts a task on an idle worker after five calls in series, for $8 a million", async () => {
    const run = await bySyncMatch(40);
    expect(Math.max(...run.samples.map(({ series }) => series))).toBeLessThanOrEqual(5);
    expect(perMillion(run)).toBeLessThanOrEqual(8);
  });

  it("loses at most a tenth of its conditional writes with 20 workers", async () => {
    const { total } = (await throughBacklog({ tasks: 800, workers: 20 })).ledger;
    expect(total.lostWrites / total.conditionalWrites).toBeLessThanOrEqual(0.1);
  });

  it("keeps an idle worker for $1.25 a month", async () => {
    const [one, two] = [await atRest({ workers: 1, span: "10m" }), await atRest({ workers: 2, span: "10m" })];
    expect((dollars(two.ledger.total) - dollars(one.ledger.total)) * 6 * HOURS_A_MONTH).toBeLessThanOrEqual(1.25);
  });

  it("holds 1,000 parked tasks with the requests and writes of 100", async () => {
    const [few, many] = [await atRest({ parked: 100, span: "10m" }), await atRest({ parked: 1000, span: "10m" })];
    for (const what of ["requests", "writeUnits"]) {
      expect(many.ledger.total[what] / few.ledger.total[what]).toBeLessThanOrEqual(1.2);
    }
  });
});

describe("a fleet of small workers", () => {
  const perTask = ({ ledger, tasks }, what) => ledger.total[what] / tasks;

  it("costs a task the same requests and reads at twice the size, and under $16 a million", async () => {
    const [small, large] = [
      await steadyFleet({ workers: 40, tasks: 50 }),
      await steadyFleet({ workers: 80, tasks: 100 }),
    ];
    for (const what of ["requests", "readUnits"])
      expect(perTask(large, what) / perTask(small, what)).toBeLessThanOrEqual(1.2);
    expect(perTask(large, "readUnits")).toBeLessThanOrEqual(20);
    expect(perMillion(large)).toBeLessThanOrEqual(16);
  });

  it.for([
    { what: "registering at once", scenario: registeringAtOnce, limit: 4 * 1.2 },
    { what: "one expiry", scenario: oneExpiry, limit: 1.2 },
  ])("reads at most $limit times as much for $what with four times the workers", async ({ scenario, limit }) => {
    const [small, large] = [await scenario({ workers: 10 }), await scenario({ workers: 40 })];
    expect(large.ledger.total.readUnits / small.ledger.total.readUnits).toBeLessThanOrEqual(limit);
  });

  it("reads no more for a task to a busy node when there are four times the nodes", async () => {
    const [small, large] = [await toBusyNodes({ nodes: 10 }), await toBusyNodes({ nodes: 40 })];
    expect(perTask(large, "readUnits") / perTask(small, "readUnits")).toBeLessThanOrEqual(1.2);
  });

  it("writes at most 10 units for a task on a large, busy worker", async () => {
    expect(perTask(await onLargeWorker({ slots: 200, tasks: 20 }), "writeUnits")).toBeLessThanOrEqual(10);
  });

  it("lists by a rare filter in requests that grow no faster than the queues", async () => {
    const [few, many] = [await rareListing({ queues: 6 }), await rareListing({ queues: 24 })];
    expect(many.ledger.total.requests / few.ledger.total.requests).toBeLessThanOrEqual(4 * 1.2);
  });
});
