// Just enough of a worker for the scenarios in faulty-workers.test.ts, with the fault that its argument names.
import { appendFileSync, existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const fault = process.argv[2];
const { TASKBERTH_ENDPOINT: endpoint, CONFORMANCE_FOLDER: folder } = process.env;
const worker = "faultyWorker";
const seen = new Set();
const holding = new Set();
let probe = fault === "sendsNulls" ? null : undefined;
let asOf;

async function post(path, body, headers) {
  for (;;) {
    const response = await fetch(endpoint + path, { method: "POST", headers, body: JSON.stringify(body) }).catch(
      () => {},
    );
    if (response?.ok) return response.json();
    await sleep(100);
  }
}

async function call(op, args) {
  for (;;) {
    const { ok, value } = await post("/2015-03-31/functions/taskberth-census/invocations", { v: 1, op, args });
    if (ok) return value;
    await sleep(100);
  }
}

const sqs = (action, input) => post("/", { QueueUrl: inboxUrl, ...input }, { "x-amz-target": `AmazonSQS.${action}` });

async function step(address, { name, work }) {
  const { earlier } = await call("step", { ...address, name, result: work.value });
  return earlier && fault !== "keepsItsOwnResult" ? earlier.result : work.value;
}

async function run({ token, taskId, run, input, pickupBy }) {
  if (seen.has(token) || (pickupBy < asOf && fault !== "takesLateDeliveries")) return;
  seen.add(token);
  holding.add(token);
  appendFileSync(join(folder, "journal"), `${JSON.stringify({ event: "started", taskId, run })}\n`);
  while (input.do === "wait" && !existsSync(join(folder, taskId))) await sleep(20);
  const emitting = input.do === "emit" && call("emit", { worker, token, taskId, batch: 0, chunks: input.chunks });
  if (fault !== "reportsBeforeItsChunks") await emitting;
  const result = input.do === "step" ? await step({ worker, token, taskId }, input) : input.value;
  const outcomes = [{ token, taskId, outcome: { type: "completed", result } }];
  while ((await call("report", { worker, outcomes })).again.length > 0) await sleep(100);
  holding.delete(token);
  if (fault === "forgetsTokens") seen.delete(token);
}

async function poll() {
  for (;;) {
    const { Messages = [] } = await sqs("ReceiveMessage", { WaitTimeSeconds: 20 });
    for (const { Body, ReceiptHandle } of Messages) {
      const { assignments = [], nonce = probe } = JSON.parse(Body);
      probe = nonce;
      for (const assignment of assignments) void run(assignment);
      await sqs("DeleteMessage", { ReceiptHandle });
    }
  }
}

async function beat() {
  for (;;) {
    asOf = Date.now() + (fault === "usesItsOwnClock" ? 0 : clockOffset);
    await call("report", { worker, heartbeat: { holding: [...holding], asOf, probe } });
    await sleep(leaseMs / 3);
  }
}

const profile = { worker, queues: ["conformance"], activities: ["act"], concurrency: 4 };
const { inboxUrl, leaseMs, now } = await call("register", profile);
const clockOffset = now - Date.now();
await Promise.all([beat(), poll()]);
