// Submitting with nothing but an SQS client: npx tsx examples/intake.ts
// In your own project, import from "taskberth/local" and "taskberth".
import { setTimeout } from "node:timers/promises";
import { GetQueueUrlCommand, SendMessageCommand, SQSClient } from "@aws-sdk/client-sqs";
import { startLocal } from "../infra/local/index.ts";
import { Client, Worker } from "../sdk/index.ts";

const local = await startLocal();

// On AWS this is `new SQSClient()`.
const credentials = { accessKeyId: "local", secretAccessKey: "local" };
const sqs = new SQSClient({ endpoint: local.endpoint, region: "us-east-1", credentials, useQueueUrlAsEndpoint: false });
const { QueueUrl } = await sqs.send(new GetQueueUrlCommand({ QueueName: "taskberth-intake" }));
const send = (task: object) => sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: JSON.stringify(task) }));

const worker = new Worker({ endpoint: local.endpoint, queues: ["mail"], activities: { welcome: async () => "sent" } });
const finished = new Promise((resolve) => worker.on("outcome", ({ taskId }) => resolve(taskId)));
await worker.start();
await send({ queue: "mail", activity: "welcome", id: "welcome-42", input: { user: 42 } });
console.log(`ran: ${await finished}`);

// A message that makes no task is kept, with its cause.
await send({ queue: "mail", input: { user: 43 } });
const client = new Client({ endpoint: local.endpoint });
for (let seen = 0; seen === 0; await setTimeout(50)) {
  for await (const { error } of client.intake.list()) console.log(`set aside ${++seen}: ${error.message}`);
}

sqs.destroy();
await worker.stop();
await client.close();
await local.stop();
