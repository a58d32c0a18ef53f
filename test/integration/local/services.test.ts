import { PutEventsCommand } from "@aws-sdk/client-eventbridge";
import { describe, expect, it, vi } from "vitest";
import { handledMessages } from "../../../infra/local/event-source.ts";
import { createLambda, trigger } from "../../../infra/local/lambda.ts";
import { deleteExpired } from "../../../infra/local/time-to-live.ts";
import { bareRuntime } from "./bare-runtime.ts";

const MIB = 1024 * 1024;
const eventually = (check) => vi.waitFor(check, { timeout: 60_000, interval: 10 });
const outcome = (request) =>
  request.then(
    () => "accepted",
    (error) => error.name,
  );

describe("local SQS", () => {
  async function withQueue() {
    const { sqs } = await bareRuntime();
    return { sqs, QueueUrl: (await sqs.createQueue({ QueueName: "scratch" })).QueueUrl };
  }

  it("takes requests up to SQS's limits, and refuses those beyond", async () => {
    const { sqs, QueueUrl } = await withQueue();
    const send = (more) => outcome(sqs.sendMessage({ QueueUrl, MessageBody: "x", ...more }));
    const batch = (count, MessageBody = "x") => {
      const Entries = Array.from({ length: count }, (_, index) => ({ Id: `e${index}`, MessageBody }));
      return outcome(sqs.sendMessageBatch({ QueueUrl, Entries }));
    };
    expect(await send({ DelaySeconds: 900 })).toBe("accepted");
    for (const DelaySeconds of [901, -1, 1.5]) expect(await send({ DelaySeconds })).toBe("InvalidParameterValue");
    expect(await send({ MessageBody: "🙂".repeat(MIB / 4) })).toBe("accepted");
    expect(await send({ MessageBody: `${"🙂".repeat(MIB / 4)}x` })).toBe("InvalidParameterValue");
    for (const MessageBody of ["\0", "\ufffe", "\uffff", "\ud800"]) {
      expect(await send({ MessageBody })).toBe("InvalidMessageContents");
    }
    expect(await batch(10)).toBe("accepted");
    expect(await batch(11)).toBe("TooManyEntriesInBatchRequest");
    expect(await batch(2, "x".repeat(MIB / 2 + 1))).toBe("BatchRequestTooLong");
    expect(await outcome(sqs.receiveMessage({ QueueUrl, WaitTimeSeconds: 21 }))).toBe("InvalidParameterValue");
    expect(await outcome(sqs.createQueue({ QueueName: "q".repeat(80) }))).toBe("accepted");
    for (const QueueName of ["q".repeat(81), "a.b", "a/b"]) {
      expect(await outcome(sqs.createQueue({ QueueName }))).toBe("InvalidParameterValue");
    }
    await sqs.deleteQueue({ QueueUrl });
    expect(await send({})).toBe("QueueDoesNotExist");
    expect(await outcome(sqs.createQueue({ QueueName: "scratch" }))).toBe("QueueDeletedRecently");
  });

  it("fails a bad entry of a batch alone, and delivers emoji and attributes intact", async () => {
    const { sqs, QueueUrl } = await withQueue();
    const MessageAttributes = { colour: { DataType: "String", StringValue: "red" } };
    const sent = await sqs.sendMessageBatch({
      QueueUrl,
      Entries: [
        { Id: "late", MessageBody: "x", DelaySeconds: 901 },
        { Id: "good", MessageBody: "é🙂", MessageAttributes },
      ],
    });
    expect(sent).toMatchObject({ Failed: [{ Id: "late" }], Successful: [{ Id: "good" }] });
    const { Messages } = await sqs.receiveMessage({
      QueueUrl,
      MaxNumberOfMessages: 10,
      MessageAttributeNames: ["All"],
    });
    expect(Messages).toMatchObject([{ MessageId: sent.Successful[0].MessageId, Body: "é🙂" }]);
    expect(Messages[0].MessageAttributes).toEqual(MessageAttributes);
  });

  it("keeps a long poll waiting when another one takes the message", async () => {
    const { sqs, QueueUrl } = await withQueue();
    const polls = [1, 2].map(() => sqs.receiveMessage({ QueueUrl, WaitTimeSeconds: 20 }));
    await sqs.sendMessage({ QueueUrl, MessageBody: "first", DelaySeconds: 1 });
    await Promise.race(polls);
    await sqs.sendMessage({ QueueUrl, MessageBody: "second" });
    expect((await Promise.all(polls)).map(({ Messages }) => Messages?.[0].Body).sort()).toEqual(["first", "second"]);
  });

  it("lists queues a page at a time", async () => {
    const { sqs, endpoint } = await bareRuntime();
    for (const QueueName of ["p_c", "p_a", "p_b"]) await sqs.createQueue({ QueueName });
    const first = await sqs.listQueues({ QueueNamePrefix: "p_", MaxResults: 2 });
    const second = await sqs.listQueues({ QueueNamePrefix: "p_", MaxResults: 2, NextToken: first.NextToken });
    expect([...first.QueueUrls, ...second.QueueUrls]).toEqual([..."abc"].map((q) => `${endpoint}/000000000000/p_${q}`));
    expect(second.NextToken).toBeUndefined();
  });
});

describe("the local table", () => {
  const TableName = "taskberth";
  const Key = { pk: { S: "a" }, sk: { S: "b" } };
  const due = {
    TableName,
    IndexName: "due",
    KeyConditionExpression: "dk = :k",
    ExpressionAttributeValues: { ":k": { S: "d" } },
  };

  it("takes items and expressions up to DynamoDB's limits, counted in bytes", async () => {
    const { dynamodb } = await bareRuntime();
    const put = (more, rest) => outcome(dynamodb.putItem({ TableName, Item: { ...Key, ...more }, ...rest }));
    const nested = (depth) => (depth === 1 ? { S: "x" } : { L: [nested(depth - 1)] });
    const condition = (bytes) => ({ ConditionExpression: "attribute_exists(pk)".padEnd(bytes) });
    const pairs = [
      [[{ v: { S: "é".repeat(204_000) } }], [{ v: { S: "é".repeat(205_000) } }]],
      [[{ pk: { S: "é".repeat(1024) } }], [{ pk: { S: "é".repeat(1025) } }]],
      [[{ ls: { S: "é".repeat(512) } }], [{ ls: { S: "é".repeat(513) } }]],
      [[{ lk: { S: "x" } }], [{ lk: { S: "" } }]],
      [[{ v: nested(32) }], [{ v: nested(33) }]],
      [[{ v: { SS: ["x"] } }], [{ v: { SS: [] } }]],
      [
        [{}, condition(4096)],
        [{}, condition(4097)],
      ],
    ];
    for (const [within, beyond] of pairs) {
      expect([await put(...within), await put(...beyond)]).toEqual(["accepted", "ValidationException"]);
    }
    const sums = (count) => {
      const UpdateExpression = `SET ${Array.from({ length: count }, (_, index) => `a${index}=:n+:n`)}`;
      return outcome(
        dynamodb.updateItem({ TableName, Key, UpdateExpression, ExpressionAttributeValues: { ":n": { N: "1" } } }),
      );
    };
    expect([await sums(300), await sums(301)]).toEqual(["accepted", "ValidationException"]);
  });

  it("reads a repeated expression with each request's own names and values", async () => {
    const { dynamodb } = await bareRuntime();
    const set = (first, second, N) =>
      dynamodb.updateItem({
        TableName,
        Key,
        UpdateExpression: "SET #a = :n, #b = :n",
        ConditionExpression: ":one BETWEEN :one AND :n",
        ExpressionAttributeNames: { "#a": first, "#b": second },
        ExpressionAttributeValues: { ":n": { N }, ":one": { N: "1" } },
        ReturnValues: "ALL_NEW",
      });
    await set("a", "b", "1");
    expect((await set("b", "c", "2")).Attributes).toEqual({ ...Key, a: { N: "1" }, b: { N: "2" }, c: { N: "2" } });
    await expect(set("a", "a", "3")).rejects.toThrow("overlap");
    await expect(set("a", "b", "0")).rejects.toThrow("upper bound");
    await expect(set("a", "pk", "3")).rejects.toThrow("part of the key");
  });

  it("applies concurrent writes one at a time, and shows each to the next query", async () => {
    const { dynamodb } = await bareRuntime();
    async function add() {
      const { Attributes } = await dynamodb.updateItem({
        TableName,
        Key,
        UpdateExpression: "SET dk = :d ADD dt :one",
        ExpressionAttributeValues: { ":d": { S: "d" }, ":one": { N: "1" } },
        ReturnValues: "ALL_NEW",
      });
      const { Items } = await dynamodb.query(due);
      expect(Items).toHaveLength(1);
      expect(Number(Items[0].dt.N)).toBeGreaterThanOrEqual(Number(Attributes.dt.N));
      return Attributes.dt.N;
    }
    expect(new Set(await Promise.all(Array.from({ length: 40 }, add))).size).toBe(40);
  });

  it("changes an item and its index entries together or not at all", async () => {
    const { dynamodb } = await bareRuntime();
    await dynamodb.putItem({ TableName, Item: { ...Key, dk: { S: "d" }, dt: { N: "1" } } });
    const update = (text) =>
      dynamodb.updateItem({
        TableName,
        Key,
        UpdateExpression: "SET dt = :t, v = :v",
        ExpressionAttributeValues: { ":t": { N: "2" }, ":v": { S: text } },
      });
    await expect(update("é".repeat(205_000))).rejects.toThrow("Item size");
    expect((await dynamodb.query(due)).Items).toMatchObject([{ dt: { N: "1" } }]);
    await update("small");
    expect((await dynamodb.query(due)).Items).toMatchObject([{ dt: { N: "2" } }]);
    await dynamodb.deleteItem({ TableName, Key });
    expect((await dynamodb.query(due)).Items).toEqual([]);
  });

  it("deletes the items whose time to live has passed, and no others", async () => {
    const { dynamodb, serve } = await bareRuntime();
    const now = Math.floor(Date.now() / 1000);
    const lives = { past: { ttl: { N: `${now - 5}` } }, future: { ttl: { N: `${now + 3600}` } }, never: {} };
    for (const [S, life] of Object.entries(lives))
      await dynamodb.putItem({ TableName, Item: { ...Key, sk: { S }, ...life } });
    await deleteExpired(serve, TableName);
    expect((await dynamodb.scan({ TableName })).Items.map(({ sk }) => sk.S)).toEqual(["future", "never"]);
  });
});

describe("local Lambda", () => {
  it("serves a function under any deployment's name, and knows no others", async () => {
    const { invoke } = await bareRuntime({ admin: (event) => event });
    expect(await invoke("my-app-admin", { text: "é🙂" })).toEqual({ answer: { text: "é🙂" } });
    expect(await outcome(invoke("taskberth-nothing"))).toBe("ResourceNotFoundException");
  });

  it("carries 6 MB each way and no more", async () => {
    const { invoke } = await bareRuntime({
      admin: ({ bytes }) => "x".repeat(bytes - 2),
      submit: (text) => text.length,
    });
    expect((await invoke("taskberth-submit", "x".repeat(6 * MIB - 2))).answer).toBe(6 * MIB - 2);
    expect(await outcome(invoke("taskberth-submit", "x".repeat(6 * MIB)))).toBe("RequestTooLargeException");
    expect((await invoke("taskberth-admin", { bytes: 6 * MIB })).FunctionError).toBeUndefined();
    expect((await invoke("taskberth-admin", { bytes: 6 * MIB + 1 })).answer.errorType).toMatch("TooLarge");
  });

  it("answers a throw with FunctionError, and logs it", async () => {
    const { invoke, logs } = await bareRuntime({ admin: () => Promise.reject(new RangeError("out")) });
    const answer = { errorType: "RangeError", errorMessage: "out" };
    expect(await invoke("taskberth-admin")).toEqual({ FunctionError: "Unhandled", answer });
    expect(logs).toMatchObject([{ level: "ERROR", message: "The admin function failed" }]);
  });

  it("gives each concurrent invocation an environment, reuses them, and shuts down one that times out", async () => {
    const lives = [];
    const errors = [];
    const lambda = createLambda({
      coldStart(_id, ended) {
        lives.push(ended);
        return async (hang) => (hang ? new Promise(() => {}) : "done");
      },
      onError: (_id, error) => errors.push(error.name),
      timeoutMs: () => 20,
    });
    const invoke = (hang) => trigger(lambda.serve, "test", "admin", hang);
    expect(await Promise.all([invoke(true), invoke(false)])).toEqual([undefined, { answer: "done" }]);
    await invoke(false);
    expect(lives.map(({ aborted }) => aborted)).toEqual([true, false]);
    expect(errors).toEqual(["Sandbox.Timedout"]);
  });
});

describe("the triggers", () => {
  it("retries only a batch's failed messages, and moves them to the dead letters in the end", async () => {
    const seen = [];
    const { sqs } = await bareRuntime({
      intake({ Records }) {
        seen.push(...Records.map(({ body }) => body));
        const bad = Records.filter(({ body }) => body === "bad");
        return { batchItemFailures: bad.map(({ messageId }) => ({ itemIdentifier: messageId })) };
      },
    });
    const { QueueUrl } = await sqs.getQueueUrl({ QueueName: "taskberth-intake" });
    await sqs.sendMessageBatch({ QueueUrl, Entries: ["good", "bad"].map((Id) => ({ Id, MessageBody: Id })) });
    await eventually(async () => {
      const { Attributes } = await sqs.getQueueAttributes({ QueueUrl, AttributeNames: ["All"] });
      expect([seen, Attributes.ApproximateNumberOfMessagesNotVisible]).toEqual([["good", "bad"], "1"]);
    });

    await sqs.setQueueAttributes({ QueueUrl, Attributes: { VisibilityTimeout: "0" } });
    await sqs.sendMessage({ QueueUrl, MessageBody: "bad" });
    const dead = await sqs.receiveMessage({ QueueUrl: `${QueueUrl}-dead`, WaitTimeSeconds: 20 });
    expect(dead.Messages).toMatchObject([{ Body: "bad" }]);
    await eventually(() => expect(seen).toHaveLength(2 + 20));
  });

  it("fails a whole batch for an empty or unknown id in the answer", () => {
    const messages = [{ MessageId: "a" }, { MessageId: "b" }];
    const failing = (itemIdentifier) => handledMessages(messages, { batchItemFailures: [{ itemIdentifier }] });
    expect([failing("a"), failing(""), failing("z")]).toEqual([[{ MessageId: "b" }], [], []]);
    expect(handledMessages(messages, null)).toEqual(messages);
  });

  it("ticks at the start, and asks for timers to be replaced until a tick succeeds", async () => {
    const ticks = [];
    await bareRuntime({ expiry: (tick) => (ticks.push(tick) === 1 ? Promise.reject(new Error("down")) : {}) });
    expect(ticks).toHaveLength(1);
    await eventually(() => expect(ticks).toEqual(Array(2).fill({ v: 1, type: "tick", rearm: true })));
  });

  it("keeps what is put on the bus, unless the bus is failing", async () => {
    const { invoke, bus } = await bareRuntime({
      admin: async (Entries, platform) => (await platform.eventBridge()).send(new PutEventsCommand({ Entries })),
    });
    const entry = { Source: "s", DetailType: "t", Detail: "{}" };
    const put = async (...entries) => (await invoke("taskberth-admin", entries)).answer;
    expect(await put(entry, { ...entry, Detail: "[" })).toMatchObject({ FailedEntryCount: 1 });
    expect(await put(...Array(11).fill(entry))).toMatchObject({ errorType: "ValidationException" });
    bus.failing = "entries";
    expect(await put(entry)).toMatchObject({ FailedEntryCount: 1 });
    bus.failing = "requests";
    expect(await put(entry)).toMatchObject({ errorType: "InternalException" });
    expect(bus.entries).toEqual([entry]);
  });
});
