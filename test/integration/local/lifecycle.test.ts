import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { ListTablesCommand } from "@aws-sdk/client-dynamodb";
import { ListQueuesCommand } from "@aws-sdk/client-sqs";
import { afterEach, describe, expect, it, onTestFinished, vi } from "vitest";
import { bareRuntime, scratchFolder } from "./bare-runtime.ts";

afterEach(() => vi.unstubAllEnvs());

describe("the endpoint", () => {
  async function status(endpoint, headers, { method = "POST", body = "{}" } = {}) {
    const sent = request(endpoint, { method, headers: { "x-amz-target": "AmazonSQS.ListQueues", ...headers } });
    const [response] = await once(sent.end(body), "response");
    return response.resume().statusCode;
  }

  it("refuses web pages, and answers malformed requests without falling over", async () => {
    const { endpoint } = await bareRuntime();
    const pages = [
      { origin: "https://example.com" },
      { origin: "null" },
      { host: "example.com" },
      { host: "localhost.example.com" },
      { "sec-fetch-site": "same-origin" },
    ];
    for (const headers of pages) expect(await status(endpoint, headers)).toBe(403);
    expect(await status(endpoint, {}, { method: "GET", body: "" })).toBe(405);
    expect(await status(endpoint, { "x-amz-target": "Other.Thing" })).toBe(404);
    for (const body of ["{", "null", "[]"]) expect(await status(endpoint, {}, { body })).toBe(400);
    for (const target of ["AmazonSQS.SendMessageBatch", "DynamoDB_20120810.PutItem", "AWSEvents.PutEvents"]) {
      expect(await status(endpoint, { "x-amz-target": target })).toBe(400);
    }
    expect(await status(endpoint, { host: "localhost:1" })).toBe(200);
  });

  it("keeps the functions' calls to itself, whatever the environment says", async () => {
    let strays = 0;
    const elsewhere = createServer((_request, response) => response.writeHead(400).end(String(++strays)));
    await once(elsewhere.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => elsewhere.close());
    const url = `http://127.0.0.1:${elsewhere.address().port}`;
    for (const service of ["", "_DYNAMODB", "_SQS"]) vi.stubEnv(`AWS_ENDPOINT_URL${service}`, url);
    for (const flag of ["USE_FIPS_ENDPOINT", "USE_DUALSTACK_ENDPOINT", "ENABLE_ENDPOINT_DISCOVERY"])
      vi.stubEnv(`AWS_${flag}`, "true");
    vi.stubEnv("AWS_PROFILE", "no-such-profile");
    vi.stubEnv("AWS_REGION", "eu-north-1");
    vi.stubEnv("AWS_ACCOUNT_ID_ENDPOINT_MODE", "required");
    const { invoke } = await bareRuntime({
      admin: async (_event, { dynamodb, sqs }) => ({
        tables: (await dynamodb.send(new ListTablesCommand({}))).$metadata.httpStatusCode,
        queues: (await sqs.send(new ListQueuesCommand({}))).QueueUrls.length,
      }),
    });
    expect((await invoke("taskberth-admin")).answer).toEqual({ tables: 200, queues: 6 });
    expect(strays).toBe(0);
  });
});

describe("starting and stopping", () => {
  it("names a busy port, and leaves the data folder free", async () => {
    const port = Number(new URL((await bareRuntime()).endpoint).port);
    const dataDir = scratchFolder();
    await expect(bareRuntime({}, { port, dataDir })).rejects.toThrow(`Port ${port} on 127.0.0.1 is already in use`);
    await bareRuntime({}, { dataDir });
    await expect(bareRuntime({}, { dataDir })).rejects.toThrow("is in use by another local runtime");
  });

  it("hides a folder that it makes from git, and not one that was there", async () => {
    const existing = scratchFolder();
    const made = join(scratchFolder(), "data");
    for (const dataDir of [existing, made]) await bareRuntime({}, { dataDir });
    expect(readdirSync(existing)).not.toContain(".gitignore");
    expect(readFileSync(join(made, ".gitignore"), "utf8")).toBe("*\n");
  });

  it.each([1, 2])("opens a folder of format %i, and marks it so that its release no longer does", async (format) => {
    const dataDir = scratchFolder();
    const marker = join(dataDir, "taskberth-data.json");
    writeFileSync(marker, JSON.stringify({ format }));
    await bareRuntime({}, { dataDir });
    expect(JSON.parse(readFileSync(marker, "utf8"))).toEqual({ format: 3 });
  });

  it("refuses a folder of another format, someone else's files, and a path that is no folder", async () => {
    const [newer, foreign] = [scratchFolder(), scratchFolder()];
    const marker = join(newer, "taskberth-data.json");
    writeFileSync(marker, '{"format":4}');
    mkdirSync(join(foreign, "messages"));
    await expect(bareRuntime({}, { dataDir: newer })).rejects.toMatchObject({ code: "UNSUPPORTED_FORMAT" });
    await expect(bareRuntime({}, { dataDir: foreign })).rejects.toThrow("it is not Taskberth's");
    await expect(bareRuntime({}, { dataDir: marker })).rejects.toThrow(`Cannot use ${marker} as the data folder`);
    expect([readdirSync(newer), readdirSync(foreign)]).toEqual([["taskberth-data.json"], ["messages"]]);
  });

  it("removes its temporary folder, and ends a function that is still asleep", async () => {
    const temporary = scratchFolder();
    vi.stubEnv("TMPDIR", temporary);
    const steps = [];
    const { invoke, stop } = await bareRuntime({
      async admin(_event, { clock, sqs }) {
        steps.push("asleep");
        await clock.sleep(3_600_000);
        await sqs.send(new ListQueuesCommand({})).catch(() => steps.push("cut off"));
      },
    });
    const invoked = invoke("taskberth-admin").catch(() => {});
    await vi.waitUntil(() => steps.length, 60_000);
    expect(readdirSync(temporary)).toHaveLength(1);
    await Promise.all([stop(), stop(), invoked]);
    expect(readdirSync(temporary)).toEqual([]);
    await vi.waitFor(() => expect(steps).toEqual(["asleep", "cut off"]), 60_000);
  });

  it("delivers unfinished intake messages after a restart, under the same ids", async () => {
    const dataDir = scratchFolder();
    const unfinished = ({ body }) => body !== "done";
    const first = await bareRuntime(
      {
        intake: ({ Records }) => ({
          batchItemFailures: Records.filter(unfinished).map(({ messageId }) => ({ itemIdentifier: messageId })),
        }),
      },
      { dataDir },
    );
    const send = (MessageBody) => first.sqs.sendMessage({ QueueUrl: first.resources.queueUrls.intake, MessageBody });
    await send("done");
    const { MessageId } = await send("left 🙂");
    await vi.waitUntil(() => readdirSync(join(dataDir, "messages")).length === 1, 60_000);
    await first.stop();

    const records = [];
    await bareRuntime({ intake: ({ Records }) => void records.push(...Records) }, { dataDir });
    await vi.waitUntil(() => readdirSync(join(dataDir, "messages")).length === 0, 60_000);
    expect(records).toMatchObject([{ messageId: MessageId, body: "left 🙂" }]);
  });
});
