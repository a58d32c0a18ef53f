import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { GetItemCommand } from "@aws-sdk/client-dynamodb";
import { PutEventsCommand } from "@aws-sdk/client-eventbridge";
import { InvokeCommand } from "@aws-sdk/client-lambda";
import { SendMessageCommand } from "@aws-sdk/client-sqs";
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from "vitest";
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
  for (const name of ["DEPLOYMENT", "TABLE", "BUS", "INTAKE_URL", "REDRIVE_URL", "TIMERS_URL", "LOG_LEVEL"]) {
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
