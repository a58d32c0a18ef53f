import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { GetItemCommand } from "@aws-sdk/client-dynamodb";
import { PutEventsCommand } from "@aws-sdk/client-eventbridge";
import { InvokeCommand } from "@aws-sdk/client-lambda";
import { SendMessageCommand } from "@aws-sdk/client-sqs";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { CONFIG_FILE } from "../../functions/environment.ts";
import { platformFromEnvironment } from "../../functions/lambda.ts";

let folder: string;

beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), "taskberth-lambda-"));
  writeFileSync(join(folder, CONFIG_FILE), "{}");
  const environment = {
    AWS_ENDPOINT_URL: "http://127.0.0.1:9",
    AWS_ACCESS_KEY_ID: "test",
    AWS_SECRET_ACCESS_KEY: "test",
    AWS_PROFILE: undefined,
    AWS_REGION: "us-east-1",
    AWS_MAX_ATTEMPTS: "1",
    LAMBDA_TASK_ROOT: folder,
    TASKBERTH_DEMAND_QUEUES: '[["films","render"]]',
  };
  for (const [name, value] of Object.entries(environment)) vi.stubEnv(name, value);
  for (const name of ["DEPLOYMENT", "TABLE", "BUS", "BUCKET", "INTAKE_URL", "REDRIVE_URL", "TIMERS_URL", "LOG_LEVEL"]) {
    vi.stubEnv(`TASKBERTH_${name}`, name);
  }
});

afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
  rmSync(folder, { recursive: true });
});

test("it reads which queues report their demand", () => {
  expect(platformFromEnvironment().resources.demandQueues).toEqual([{ namespace: "films", queue: "render" }]);
});

test("a missing variable is named", () => {
  vi.stubEnv("TASKBERTH_TABLE", undefined);
  expect(platformFromEnvironment).toThrow("TASKBERTH_TABLE is not set");
});

test("every client gives up on a service that never answers", async () => {
  const requests = [];
  const server = createServer((request) => requests.push(request)).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const endpoint = `http://127.0.0.1:${server.address().port}`;
  vi.stubEnv("AWS_ENDPOINT_URL", endpoint);
  const platform = platformFromEnvironment();
  const [eventBridge, lambda] = [await platform.eventBridge(), await platform.lambda()];

  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  const outcomes = Promise.allSettled([
    platform.dynamodb.send(new GetItemCommand({ TableName: "table", Key: {} })),
    platform.sqs.send(new SendMessageCommand({ QueueUrl: `${endpoint}/queue`, MessageBody: "hello" })),
    eventBridge.send(new PutEventsCommand({ Entries: [] })),
    lambda.send(new InvokeCommand({ FunctionName: "census" })),
  ]);
  while (requests.length < 4) await once(server, "request");
  await vi.advanceTimersByTimeAsync(7000);

  const timedOut = {
    status: "rejected",
    reason: { name: "TimeoutError", message: expect.stringMatching(/requestTimeout/) },
  };
  expect(await outcomes).toMatchObject(Array(4).fill(timedOut));
});

test.for([
  { status: 400, type: "ThrottlingException", attempts: 1 },
  { status: 400, type: "ProvisionedThroughputExceededException", attempts: 1 },
  { status: 500, type: "InternalServerError", attempts: 4 },
])("the AWS SDK sends a call that DynamoDB answers with $type $attempts times", async ({ status, type, attempts }) => {
  let requests = 0;
  const server = createServer((_request, response) => {
    requests++;
    response.writeHead(status).end(JSON.stringify({ __type: `com.amazonaws.dynamodb.v20120810#${type}` }));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  vi.stubEnv("AWS_ENDPOINT_URL", `http://127.0.0.1:${server.address().port}`);
  vi.stubEnv("AWS_MAX_ATTEMPTS", undefined);
  const sent = platformFromEnvironment().dynamodb.send(new GetItemCommand({ TableName: "table", Key: {} }));
  await expect(sent).rejects.toMatchObject({ name: type });
  expect(requests).toBe(attempts);
});

/** A DynamoDB that holds its answers until `burst` calls are open, and resets the connections that have been purged. */
async function afterBurst(burst: number) {
  const [open, purged] = [new Set(), new Set()];
  const held = [];
  const seen = { connections: 0, resets: 0 };
  const server = createServer((request, response) => {
    if (purged.has(request.socket)) {
      seen.resets++;
      return request.socket.resetAndDestroy();
    }
    open.add(request.socket);
    held.push(response);
    if (open.size >= burst) for (const each of held.splice(0)) each.end("{}");
  });
  // Like Lambda's network, it gives no notice of when it will close an idle connection.
  server.keepAliveTimeout = 0;
  server.on("connection", () => seen.connections++).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  vi.stubEnv("AWS_ENDPOINT_URL", `http://127.0.0.1:${server.address().port}`);
  vi.stubEnv("AWS_MAX_ATTEMPTS", undefined);
  const { dynamodb } = platformFromEnvironment();
  const call = () => dynamodb.send(new GetItemCommand({ TableName: "table", Key: {} }));
  await Promise.all(Array.from({ length: burst }, call));
  return {
    seen,
    purge() {
      for (const socket of open) purged.add(socket);
    },
    /** Makes calls one after another, and gives the attempts that each took. */
    async attemptsOf(calls: number) {
      const attempts = [];
      while (attempts.length < calls) attempts.push((await call()).$metadata.attempts);
      return attempts;
    },
  };
}

describe("the sockets that a burst of 32 calls leaves idle", () => {
  test("are reused while they are young", async () => {
    const { seen, attemptsOf } = await afterBurst(32);
    vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 20_000 });
    await attemptsOf(8);
    expect(seen.connections).toBe(32);
  });

  test("are not tried after a freeze, in which the time moves and no timer fires", async () => {
    const { seen, purge, attemptsOf } = await afterBurst(32);
    vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 600_000 });
    purge();
    expect(await attemptsOf(8)).toEqual(Array(8).fill(1));
    expect(seen).toEqual({ connections: 33, resets: 0 });
  });

  test("cost one attempt in all where they were purged young", async () => {
    const { seen, purge, attemptsOf } = await afterBurst(32);
    purge();
    expect(await attemptsOf(8)).toEqual([2, 1, 1, 1, 1, 1, 1, 1]);
    expect(seen).toEqual({ connections: 33, resets: 1 });
  });
});
