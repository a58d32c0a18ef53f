import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { CreateQueueCommand, ListQueuesCommand } from "@aws-sdk/client-sqs";
import { expect, onTestFinished, test } from "vitest";
import { createHandler } from "../../functions/teardown.ts";
import { refusal } from "../../infra/local/calls.ts";
import { connectClients } from "../../infra/local/clients.ts";
import { openSqs } from "../../infra/local/sqs.ts";

const noWaiting = { now: Date.now, sleep: async () => {} };

/** SQS with these queues, and CloudFormation's ResponseURL, which fails its first `refusals` requests. */
async function arrange(queues: string[], { refusals = 0, intercept = (call, serve) => serve(call) } = {}) {
  const emulator = await openSqs("http://127.0.0.1");
  const connect = (serve) => connectClients(serve, "test", new AbortController().signal).sqs;
  const sqs = connect(emulator.serve);
  for (const QueueName of queues) await sqs.send(new CreateQueueCommand({ QueueName }));

  const answers = [];
  const server = createServer(async (request, response) => {
    answers.push({ method: request.method, contentType: request.headers["content-type"], ...(await json(request)) });
    response.writeHead(answers.length <= refusals ? 500 : 200).end();
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(async () => {
    server.close();
    await emulator.close();
  });

  const teardown = createHandler({
    sqs: connect((call) => intercept(call, emulator.serve)),
    clock: noWaiting,
    resources: { deployment: "renamed", queueUrls: { timers: "http://127.0.0.1/000000000000/renamed-timers" } },
  });
  const ResponseURL = `http://127.0.0.1:${server.address().port}/`;
  return {
    answers,
    request: (RequestType: string, Deployment = "media", PhysicalResourceId = answers.at(-1)?.PhysicalResourceId) =>
      teardown({ RequestType, ResponseURL, RequestId: "r1", PhysicalResourceId, ResourceProperties: { Deployment } }),
    left: async () => ((await sqs.send(new ListQueuesCommand())).QueueUrls ?? []).map((url) => url.split("/").at(-1)),
  };
}

test("a delete removes every page of the deployment's inboxes and reply queues, and no other queue", async () => {
  const others = ["media-2_inbox_a", "media-2_reply_a", "media-intake"];
  const own = ["media_inbox_a", "media_inbox_b", "media_inbox_c", "media_reply_a", "media_reply_b"];
  const { request, answers, left } = await arrange([...own, ...others], {
    intercept: (call, serve) => serve({ ...call, input: { ...call.input, MaxResults: call.input.MaxResults && 1 } }),
  });
  await request("Delete", "media", "its-id");
  expect(await left()).toEqual(others);
  expect(answers).toEqual([{ method: "PUT", Status: "SUCCESS", RequestId: "r1", PhysicalResourceId: "its-id" }]);
});

test("a create or an update deletes nothing, and only a new name gives a new id", async () => {
  const { request, answers, left } = await arrange(["media_inbox_a"]);
  await request("Create");
  await request("Update");
  await request("Update", "renamed");
  expect(await left()).toEqual(["media_inbox_a"]);
  const [created, updated, renamed] = answers.map((answer) => answer.PhysicalResourceId);
  expect(updated).toBe(created);
  expect(renamed).not.toBe(created);
});

test("a delete ends although SQS goes on listing a queue that is gone", async () => {
  const stale = { status: 200, body: { QueueUrls: ["http://127.0.0.1/000000000000/media_inbox_gone"] } };
  const { request, answers } = await arrange([], {
    intercept: (call, serve) => (call.action === "ListQueues" ? stale : serve(call)),
  });
  await request("Delete");
  expect(answers).toMatchObject([{ Status: "SUCCESS" }]);
});

test("a delete that is denied fails the stack's deletion, with the cause", async () => {
  const { request, answers } = await arrange(["media_inbox_a"], {
    intercept: (call, serve) => (call.action === "DeleteQueue" ? refusal("AccessDenied", "Not allowed.") : serve(call)),
  });
  await request("Delete");
  expect(answers).toMatchObject([{ Status: "FAILED", Reason: expect.stringMatching(/media_inbox_\*.*Not allowed/) }]);
});

test("an answer that does not arrive is sent again", async () => {
  const { request, answers } = await arrange([], { refusals: 2 });
  await request("Create");
  expect(answers).toHaveLength(3);
});
