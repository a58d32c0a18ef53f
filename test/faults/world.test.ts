import {
  BatchWriteItemCommand,
  ConditionalCheckFailedException,
  DynamoDBClient,
  GetItemCommand,
  PutItemCommand,
  QueryCommand,
  UpdateItemCommand,
} from "@aws-sdk/client-dynamodb";
import { InvokeCommand } from "@aws-sdk/client-lambda";
import {
  CreateQueueCommand,
  QueueDoesNotExist,
  ReceiveMessageCommand,
  SendMessageBatchCommand,
  SendMessageCommand,
} from "@aws-sdk/client-sqs";
import { describe, expect, it } from "vitest";
import { FUNCTIONS } from "../../shared/protocol/names.ts";
import { CLIENT_OPTIONS } from "../support/world/aws-clients.ts";
import { Deployment } from "../support/world/deployment.ts";

/** Runs `body` on the world's AWS, with `handler` as every function. */
function onAws(body, { handler = (_platform) => async (_event) => ({}), ...options } = {}) {
  const aws = new Deployment({ ...options, handlers: Object.fromEntries(FUNCTIONS.map((id) => [id, handler])) });
  return aws.timeline.run(
    () => body(aws, aws.platform()),
    () => {},
  );
}

const TableName = "taskberth";
const key = (sk) => ({ pk: { S: "p" }, sk: { S: sk } });
const put = (sk, more = {}) => new PutItemCommand({ TableName, Item: { ...key(sk), ...more } });
const increment = (name = "n") =>
  new UpdateItemCommand({
    TableName,
    Key: key("a"),
    UpdateExpression: "ADD #n :one",
    ExpressionAttributeNames: { "#n": name },
    ExpressionAttributeValues: { ":one": { N: "1" } },
    ReturnValues: "ALL_NEW",
  });
const between = (from, to, more = {}) =>
  new QueryCommand({
    TableName,
    KeyConditionExpression: "pk = :p AND sk BETWEEN :from AND :to",
    ExpressionAttributeValues: { ":p": { S: "p" }, ":from": { S: from }, ":to": { S: to } },
    ...more,
  });
const sortKeys = (page) => page.Items.map((item) => item.sk.S);

describe("the world's AWS clients", () => {
  it("send and read what a client with all its middleware does", () =>
    onAws(async (aws, { dynamodb }) => {
      const output = await dynamodb.send(increment("é"));
      const [call] = aws.network.calls;
      let sent: string | undefined;
      const handle = async (request) => {
        sent = new TextDecoder().decode(request.body);
        return { response: { statusCode: 200, headers: {}, body: Buffer.from(call.reply.body) } };
      };
      const whole = new DynamoDBClient({ ...CLIENT_OPTIONS, requestHandler: { handle } });
      const expected = await aws.timeline.hold(() => whole.send(increment("é")));
      expect(call.body).toBe(sent);
      expect(output.Attributes).toEqual(expected.Attributes);
    }));

  it("resend a write whose reply was lost, and give up after four attempts", () =>
    onAws(async (aws, { dynamodb }) => {
      aws.network.interceptors.add(() => "loseReply");
      await expect(dynamodb.send(increment())).rejects.toThrow("socket hang up");
      expect(aws.table.items()).toEqual([{ pk: "p", sk: "a", n: 4 }]);
    }));
});

describe("the world's table", () => {
  it("throws the SDK's own error for a failed condition", () =>
    onAws(async (_aws, { dynamodb }) => {
      const guarded = new PutItemCommand({ TableName, Item: key("a"), ConditionExpression: "attribute_exists(pk)" });
      await expect(dynamodb.send(guarded)).rejects.toBeInstanceOf(ConditionalCheckFailedException);
    }));

  it("gives a repeated expression its own names and values, and still refuses bad ones", () =>
    onAws(async (aws, { dynamodb }) => {
      for (const name of ["x", "y", "x"]) await dynamodb.send(increment(name));
      expect(aws.table.items()).toEqual([{ pk: "p", sk: "a", x: 2, y: 1 }]);
      await expect(dynamodb.send(increment("pk"))).rejects.toThrow("part of the key");
      for (const sk of ["b", "c", "d"]) await dynamodb.send(put(sk));
      expect(sortKeys(await dynamodb.send(between("b", "c")))).toEqual(["b", "c"]);
      expect(sortKeys(await dynamodb.send(between("a", "z", { ScanIndexForward: false, Limit: 2 })))).toEqual([
        "d",
        "c",
      ]);
      await expect(dynamodb.send(between("c", "b"))).rejects.toThrow("upper bound");
    }));

  it("shows a write in an index only after the lag, and deletes an item only after its TTL and the lag", () =>
    onAws(
      async (aws, { dynamodb, clock }) => {
        await dynamodb.send(put("a", { dk: { S: "d" }, dt: { N: "1" }, ttl: { N: String(aws.now / 1000 + 10) } }));
        const due = {
          IndexName: "due",
          KeyConditionExpression: "dk = :d",
          ExpressionAttributeValues: { ":d": { S: "d" } },
        };
        expect((await dynamodb.send(new QueryCommand({ TableName, ...due }))).Count).toBe(0);
        await clock.sleep(15_000);
        expect((await dynamodb.send(new QueryCommand({ TableName, ...due }))).Count).toBe(1);
        await clock.sleep(60_000);
        expect((await dynamodb.send(new GetItemCommand({ TableName, Key: key("a") }))).Item).toBeUndefined();
      },
      { conditions: { indexLag: () => 5000, ttlLag: () => 60_000 } },
    ));

  it("hands back exactly what a partial batch left undone", () =>
    onAws(async (aws, { dynamodb }) => {
      aws.network.interceptors.add(() => "partial");
      const all = [..."abcdefgh"];
      const RequestItems = { [TableName]: all.map((sk) => ({ PutRequest: { Item: key(sk) } })) };
      const { UnprocessedItems } = await dynamodb.send(new BatchWriteItemCommand({ RequestItems }));
      const left = UnprocessedItems[TableName].map((entry) => entry.PutRequest.Item.sk.S);
      expect([...left, ...aws.table.items().map((item) => item.sk)].sort()).toEqual(all);
    }));
});

describe("the world's SQS", () => {
  it("refuses what AWS refuses", () =>
    onAws(async (_aws, { sqs, clock }) => {
      const { QueueUrl } = await sqs.send(new CreateQueueCommand({ QueueName: "q" }));
      const send = (more) => sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: "m", ...more }));
      await expect(send({})).rejects.toBeInstanceOf(QueueDoesNotExist);
      await clock.sleep(1000);
      await expect(send({ DelaySeconds: 901 })).rejects.toThrow("DelaySeconds");
      await expect(send({ MessageBody: "\uffff" })).rejects.toThrow("invalid character");
      const Entries = Array.from({ length: 11 }, (_, index) => ({ Id: `${index}`, MessageBody: "m" }));
      await expect(sqs.send(new SendMessageBatchCommand({ QueueUrl, Entries }))).rejects.toThrow("10 entries");
    }));

  it("delays a message, and delivers it again after its visibility timeout", () =>
    onAws(async (aws, { sqs }) => {
      const queue = aws.sqs.create("q", { visibilityMs: 7000, retentionMs: 60_000 });
      const began = aws.now;
      queue.send("m", { delayMs: 3000 });
      for (const second of [3, 10]) {
        const { Messages } = await sqs.send(new ReceiveMessageCommand({ QueueUrl: queue.url, WaitTimeSeconds: 20 }));
        expect([Messages[0].Body, Math.round((aws.now - began) / 1000)]).toEqual(["m", second]);
      }
    }));

  it("dead-letters the record that a function keeps failing, and not its neighbour", () =>
    onAws(
      async (aws, { clock }) => {
        for (const body of ["good", "bad"]) aws.queues.intake.send(body);
        await clock.sleep(2 * 3_600_000);
        expect([...aws.deadLetters.intake.messages].map(({ body }) => body)).toEqual(["bad"]);
        expect(aws.queues.intake.messages.size).toBe(0);
      },
      {
        handler:
          () =>
          async ({ Records = [] }) => ({
            batchItemFailures: Records.filter(({ body }) => body === "bad").map((r) => ({
              itemIdentifier: r.messageId,
            })),
          }),
      },
    ));
});

describe("the world's Lambda", () => {
  const writeTwice = (platform) => async (event) => {
    await platform.dynamodb.send(put("a"));
    await platform.clock.sleep(event.wait);
    await platform.dynamodb.send(put("b"));
  };

  it.each([
    ["dies", "die", 0],
    ["times out", undefined, 31_000],
  ])("stops a handler that %s, and tells its caller", (_name, fault, wait) =>
    onAws(
      async (aws, platform) => {
        aws.outage("scheduler");
        aws.network.interceptors.add((call) => (call.role === "submit" ? fault : undefined));
        const invoke = new InvokeCommand({ FunctionName: "taskberth-submit", Payload: JSON.stringify({ wait }) });
        expect((await (await platform.lambda()).send(invoke)).FunctionError).toBe("Unhandled");
        await platform.clock.sleep(60_000);
        expect(aws.table.items()).toEqual([{ pk: "p", sk: "a" }]);
      },
      { handler: writeTwice },
    ),
  );
});
