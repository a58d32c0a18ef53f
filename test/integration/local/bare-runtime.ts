import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DynamoDB } from "@aws-sdk/client-dynamodb";
import { Lambda } from "@aws-sdk/client-lambda";
import { SQS } from "@aws-sdk/client-sqs";
import { onTestFinished } from "vitest";
import { startRuntime } from "../../../infra/local/runtime.ts";
import { parseConfig } from "../../../shared/protocol/config.ts";
import { FUNCTIONS } from "../../../shared/protocol/names.ts";

/** The runtime around handlers of the test's own, `(event, platform, context) => answer`, with clients over HTTP. */
export async function bareRuntime(functions = {}, options = {}) {
  const logs = [];
  const handlers = Object.fromEntries(
    FUNCTIONS.map((id) => [id, (platform) => async (event, context) => functions[id]?.(event, platform, context)]),
  );
  const write = (line) => logs.push(JSON.parse(line));
  const runtime = await startRuntime({ handlers, config: parseConfig(), logLevel: "INFO", write, ...options });
  onTestFinished(runtime.stop);
  const settings = {
    endpoint: runtime.endpoint,
    region: "us-east-1",
    credentials: { accessKeyId: "test", secretAccessKey: "test" },
    useFipsEndpoint: false,
    useDualstackEndpoint: false,
    defaultsMode: "standard",
    maxAttempts: 1,
  };
  const lambda = new Lambda(settings);
  async function invoke(name, event = {}) {
    const { FunctionError, Payload } = await lambda.invoke({ FunctionName: name, Payload: JSON.stringify(event) });
    return { FunctionError, answer: JSON.parse(Payload.transformToString()) };
  }
  return { ...runtime, logs, invoke, sqs: new SQS(settings), dynamodb: new DynamoDB(settings) };
}

export function scratchFolder() {
  const folder = mkdtempSync(join(tmpdir(), "taskberth-test-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}
