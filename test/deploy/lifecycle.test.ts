import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DynamoDBClient, ListTablesCommand, ScanCommand } from "@aws-sdk/client-dynamodb";
import { EventBridgeClient, PutRuleCommand, PutTargetsCommand } from "@aws-sdk/client-eventbridge";
import { InvokeCommand, LambdaClient, ListFunctionsCommand } from "@aws-sdk/client-lambda";
import { ListBucketsCommand, ListObjectsV2Command, S3Client } from "@aws-sdk/client-s3";
import {
  CreateQueueCommand,
  DeleteMessageCommand,
  ListQueuesCommand,
  ReceiveMessageCommand,
  SendMessageCommand,
  SQSClient,
} from "@aws-sdk/client-sqs";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { Client, Worker } from "../../sdk/index.ts";
import { DAY, MINUTE } from "../../shared/protocol/limits.ts";
import { FUNCTIONS, functionName, inboxPrefix, replyPrefix } from "../../shared/protocol/names.ts";
import { ACCOUNT, startMoto } from "./moto.ts";
import { CREDENTIALS, PYTHON, REGION, ROOT, run } from "./programs.ts";

const deployment = "media";
const PATIENTLY = { timeout: 120_000, interval: 200 };
const connection = { deployment, region: REGION, credentials: CREDENTIALS };

const render = { name: "render", unservedAlarmAfter: "1s" };
const manyQueues = Array.from({ length: 499 }, (_, index) => ({ name: `queue-${index}`, availabilityTimeout: "5m" }));

let moto: Awaited<ReturnType<typeof startMoto>>;
let sqs: SQSClient;
let lambda: LambdaClient;
let dynamodb: DynamoDBClient;
let events: EventBridgeClient;
let s3: S3Client;
let client: Client;
let outputs: Record<string, string>;

async function deploy(config: object, ...settings: string[]) {
  const [configFile, outputsFile] = ["config.json", "outputs.json"].map((name) => join(moto.folder, name));
  writeFileSync(configFile, JSON.stringify(config));
  const context = ["-c", `deployment=${deployment}`, "-c", `config=${configFile}`];
  await moto.deploy(...context, ...settings, "--outputs-file", outputsFile);
  outputs = JSON.parse(readFileSync(outputsFile, "utf8"))[deployment];
}

const queueNames = async (QueueNamePrefix: string) =>
  ((await sqs.send(new ListQueuesCommand({ QueueNamePrefix }))).QueueUrls ?? []).map((url) => url.split("/").at(-1));
const functionNames = async () =>
  (await lambda.send(new ListFunctionsCommand())).Functions.map(({ FunctionName }) => FunctionName);
const tableNames = async () => (await dynamodb.send(new ListTablesCommand())).TableNames;
const bucketNames = async () => (await s3.send(new ListBucketsCommand())).Buckets.map(({ Name }) => Name);
const objects = async () => (await s3.send(new ListObjectsV2Command({ Bucket: outputs.BucketName }))).Contents ?? [];
const alarms = async () => (await moto.aws("cloudwatch", "describe_alarms")).MetricAlarms;

/** A queue of the test's own, and all that has come to it. */
async function listener(QueueName: string) {
  const { QueueUrl } = await sqs.send(new CreateQueueCommand({ QueueName }));
  const heard = [];
  return {
    arn: `arn:aws:sqs:${REGION}:${ACCOUNT}:${QueueName}`,
    async heard() {
      const { Messages = [] } = await sqs.send(new ReceiveMessageCommand({ QueueUrl, MaxNumberOfMessages: 10 }));
      for (const { Body, ReceiptHandle } of Messages) {
        heard.push(JSON.parse(Body));
        await sqs.send(new DeleteMessageCommand({ QueueUrl, ReceiptHandle }));
      }
      return heard;
    },
  };
}

/** Does what Scheduler would: sends each deployed schedule's input to its target. */
async function tick() {
  const { Schedules } = await moto.aws("scheduler", "list_schedules");
  expect(Schedules).toHaveLength(2);
  for (const { Name } of Schedules) {
    const { Target } = await moto.aws("scheduler", "get_schedule", { Name });
    const answer = await lambda.send(new InvokeCommand({ FunctionName: Target.Arn, Payload: Target.Input }));
    expect(answer.FunctionError, answer.Payload.transformToString()).toBeUndefined();
  }
}

async function doctor(...flags: string[]) {
  const args = ["--import", "tsx", "cli/main.ts", "doctor", "--deployment", deployment, "--timeout", "2m", ...flags];
  return JSON.parse(await run(process.execPath, [...args, "--json"], { env: moto.env })).checks;
}

async function withWorker<T>(queue: string, work: () => Promise<T>): Promise<T> {
  const activities = { resize: async ({ width }) => ({ width: width / 2 }) };
  const worker = new Worker({ ...connection, queues: [queue], activities, logger: false });
  await worker.start();
  try {
    return await work();
  } finally {
    await worker.stop();
  }
}

async function withPythonWorkers<T>(work: () => Promise<T>): Promise<T> {
  const env = { ...moto.env, PYTHONPATH: `${ROOT}sdk/python/src` };
  const args = [`${ROOT}test/deploy/image-worker.py`, deployment];
  const workers = [1, 2].map(() => spawn(PYTHON, args, { env, stdio: ["pipe", "inherit", "inherit"] }));
  const exits = workers.map((worker) => once(worker, "exit"));
  try {
    return await work();
  } finally {
    for (const worker of workers) worker.stdin.end();
    await Promise.all(exits);
  }
}

beforeAll(async () => {
  moto = await startMoto();
  const settings = { endpoint: moto.endpoint, region: REGION, credentials: CREDENTIALS };
  sqs = new SQSClient({ ...settings, useQueueUrlAsEndpoint: false });
  lambda = new LambdaClient(settings);
  dynamodb = new DynamoDBClient(settings);
  events = new EventBridgeClient(settings);
  s3 = new S3Client(settings);
  client = new Client(connection);
  await moto.bootstrap();
});

afterAll(async () => {
  await client?.close();
  await moto?.stop();
});

// Each step starts where the last one ended.
describe("a deployment on moto, running the bundled functions", () => {
  test("cdk deploy creates it", async () => {
    await deploy({ queues: [render] });
    expect(await functionNames()).toEqual(expect.arrayContaining(FUNCTIONS.map((id) => functionName(deployment, id))));
    expect(await tableNames()).toEqual([outputs.TableName]);
    expect(await queueNames(`${deployment}-`)).toHaveLength(6);
    expect(await alarms()).toHaveLength(10);
    const dashboard = await moto.aws("cloudwatch", "get_dashboard", { DashboardName: `${deployment}-${REGION}` });
    expect(JSON.parse(dashboard.DashboardBody).widgets.length).toBeGreaterThan(5);
  });

  test("a task parks, is announced on the bus and the alarm topic, and runs when a worker comes", async () => {
    const [bus, pager] = [await listener("bus"), await listener("pager")];
    const rule = { EventBusName: outputs.BusName };
    await events.send(new PutRuleCommand({ ...rule, Name: "all", EventPattern: '{"source":["taskberth"]}' }));
    await events.send(new PutTargetsCommand({ ...rule, Rule: "all", Targets: [{ Id: "bus", Arn: bus.arn }] }));
    await moto.aws("sns", "subscribe", { TopicArn: outputs.AlarmTopicArn, Protocol: "sqs", Endpoint: pager.arn });
    const announced = (type: string, detail: object) =>
      expect
        .poll(bus.heard, PATIENTLY)
        .toContainEqual(expect.objectContaining({ "detail-type": type, detail: expect.objectContaining(detail) }));

    const task = await client.submit({ queue: "render", activity: "resize", input: { width: 640 } });
    await announced("DispatchParked", { queue: "render", reason: "NO_LIVE_POLLERS", oldestTaskId: task.id });
    expect(await task.describe()).toMatchObject({ state: "parked", reason: "NO_LIVE_POLLERS" });

    await expect.poll(pager.heard, PATIENTLY).toHaveLength(1);
    const [{ Message: page }] = await pager.heard();
    for (const words of ["deployment media", "render", "NO_LIVE_POLLERS", "taskberth why"]) {
      expect(page).toContain(words);
    }

    expect(await withWorker("render", () => task.result({ timeout: "2m" }))).toEqual({ width: 320 });
    await announced("DispatchRestored", { queue: "render" });
    expect(await pager.heard()).toHaveLength(1);
    expect(await queueNames(inboxPrefix(deployment))).toEqual([]);
  });

  test("a delayed message on the intake queue becomes a task, and runs on its timer", async () => {
    const message = { id: "from-intake", queue: "render", activity: "resize", input: { width: 10 }, delay: "2s" };
    await sqs.send(new SendMessageCommand({ QueueUrl: outputs.IntakeQueueUrl, MessageBody: JSON.stringify(message) }));
    const task = client.task(message.id);
    await vi.waitFor(() => task.describe(), PATIENTLY);
    expect(await withWorker("render", () => task.result({ timeout: "2m" }))).toEqual({ width: 5 });
  });

  test("an update to 500 queues and a schedule takes effect, and keeps waiting work", async () => {
    const request = { queue: "queue-498", activity: "resize", input: { width: 2 } };
    await expect(client.submit(request)).rejects.toMatchObject({ details: { reason: "NO_QUEUE_DECLARATION" } });
    const waiting = await client.submit({ ...request, queue: "render" });

    const nightly = { name: "nightly", cron: "30 2 * * *", timeZone: "Europe/Riga", ...request };
    await deploy({ queues: [render, ...manyQueues], schedules: [nightly] });
    await tick();

    expect(await client.schedules.describe("nightly")).toMatchObject({ cron: nightly.cron });
    expect((await client.status()).lastSweepAt).not.toBeNull();
    expect((await client.submit(request)).created).toBe(true);
    expect(await withWorker("render", () => waiting.result({ timeout: "2m" }))).toEqual({ width: 1 });
  });

  test("doctor passes, and follows a page from the bus to the topic", async () => {
    await tick();
    const checks = await doctor();
    expect(checks.filter(({ status }) => status === "failed" || status === "skipped")).toEqual([]);
    expect(checks).toContainEqual(expect.objectContaining({ check: "replies", status: "ok" }));
    expect(checks.at(-1)).toMatchObject({ check: "topic", detail: expect.stringContaining(outputs.AlarmTopicArn) });
  });

  test("the functions have printed only JSON, metrics among it, and no error", () => {
    const lines = moto.output().map((line) => JSON.parse(line));
    expect(lines.filter(({ level }) => level === "ERROR")).toEqual([]);
    expect(lines).toContainEqual(
      expect.objectContaining({ _aws: expect.anything(), Deployment: deployment, Sweeps: 1 }),
    );
  });

  test("cdk destroy removes it with its inboxes and reply queues, and leaves the table, the bucket and other deployments' inboxes", async () => {
    const input = { width: 8, pixels: randomBytes(2 ** 20) };
    await client.submit({ id: "survivor", queue: "render", activity: "resize", input, delay: "1d" });
    const profile = { worker: "leftBehind0001", queues: ["render"], activities: ["resize"], concurrency: 1 };
    const Payload = JSON.stringify({ v: 1, op: "register", args: profile });
    await lambda.send(new InvokeCommand({ FunctionName: functionName(deployment, "census"), Payload }));
    expect(await queueNames(inboxPrefix(deployment))).toHaveLength(1);
    const listen = JSON.stringify({ v: 1, op: "listen", args: { listener: "leftBehind0002" } });
    await lambda.send(new InvokeCommand({ FunctionName: functionName(deployment, "submit"), Payload: listen }));
    expect(await queueNames(replyPrefix(deployment))).toContainEqual(expect.stringMatching(/_leftBehind0002$/));
    const neighbour = `${inboxPrefix(`${deployment}-2`)}someoneElse01`;
    await sqs.send(new CreateQueueCommand({ QueueName: neighbour }));

    await moto.cdk("destroy", "-c", `deployment=${deployment}`, "--force");

    expect(await queueNames(deployment)).toEqual([neighbour]);
    expect(await functionNames()).toEqual([]);
    expect(await alarms()).toEqual([]);
    expect(await objects()).toHaveLength(1);
    expect(await tableNames()).toEqual([outputs.TableName]);
  });

  test("the retained table cannot be deleted, and the stack comes back on it and its bucket with their work", async () => {
    const { TableName, BucketName } = outputs;
    const buckets = await bucketNames();
    await expect(moto.aws("dynamodb", "delete_table", { TableName })).rejects.toThrow(/deletion/i);
    await deploy({ queues: [render] }, "-c", `table=${TableName}`, "-c", `bucket=${BucketName}`);
    expect(await bucketNames()).toEqual(buckets);
    expect(await tableNames()).toEqual([TableName]);
    expect(await client.task("from-intake").result()).toEqual({ width: 5 });

    await client.workers.cordon("leftBehind0001");
    const survivor = client.task("survivor");
    await survivor.runNow();
    expect(await withWorker("render", () => survivor.result({ timeout: "2m" }))).toEqual({ width: 4 });
  });

  test("doctor notices a table without its TTL and backups, as a restored one is", async () => {
    const TableName = outputs.TableName;
    async function setBoth(Enabled: boolean) {
      const expiry = { TableName, TimeToLiveSpecification: { Enabled, AttributeName: "ttl" } };
      const recovery = { TableName, PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: Enabled } };
      await moto.aws("dynamodb", "update_time_to_live", expiry);
      await moto.aws("dynamodb", "update_continuous_backups", recovery);
    }
    await tick();
    await setBoth(false);
    await expect(doctor("--role", "operator")).rejects.toThrow(/has no TTL.*has no point-in-time recovery/s);
    await setBoth(true);
    expect(await doctor("--role", "operator")).toContainEqual(
      expect.objectContaining({ check: "table", status: "ok" }),
    );
  });

  test("it deploys again beside what was retained", async () => {
    const { TableName: retained, BucketName: retainedBucket } = outputs;
    await moto.cdk("destroy", "-c", `deployment=${deployment}`, "--force");
    await deploy({}, "-c", "removalPolicy=destroy");
    expect(outputs.BucketName).not.toBe(retainedBucket);
    expect(await bucketNames()).toContain(retainedBucket);
    expect((await tableNames()).sort()).toEqual([retained, outputs.TableName].sort());
    expect(await client.status()).toMatchObject({ deployment, accepting: true });
  });

  test("a 20 MiB image goes through a fork on Python workers and back, and nothing of it outlasts its retention", async () => {
    const printedBefore = moto.output().length;
    const pixels = randomBytes(20 * 2 ** 20);
    const task = await client.submit({ queue: "images", activity: "split", input: { pixels } });
    const result = await withPythonWorkers(() => task.result({ timeout: "4m" }));
    expect(
      Buffer.compare(
        result.pixels,
        pixels.map((value) => 255 - value),
      ),
    ).toBe(0);

    async function remains() {
      const { Items } = await dynamodb.send(new ScanCommand({ TableName: outputs.TableName }));
      return { objects: (await objects()).length, records: Items.filter(({ pk }) => pk.S.startsWith("O#")).length };
    }
    moto.skip(6 * DAY);
    await tick();
    expect((await objects()).filter(({ Size }) => Size > pixels.length)).toHaveLength(2);
    moto.skip(DAY);
    async function remainsLater() {
      moto.skip(5 * MINUTE);
      await tick();
      return remains();
    }
    await expect.poll(remainsLater, PATIENTLY).toEqual({ objects: 0, records: 0 });
    const lines = moto
      .output()
      .slice(printedBefore)
      .map((line) => JSON.parse(line));
    expect(lines.filter(({ level }) => level === "ERROR")).toEqual([]);
  });

  test("cdk destroy removes a bucket that is not retained, with the objects in it", async () => {
    await client.submit({ queue: "images", activity: "split", input: randomBytes(2 ** 20) });
    expect(await objects()).toHaveLength(1);
    await moto.cdk("destroy", "-c", `deployment=${deployment}`, "--force");
    expect(await bucketNames()).not.toContain(outputs.BucketName);
    expect(await tableNames()).not.toContain(outputs.TableName);
  });
});
