// A bare queue on the same emulator: no placement, results, retry policy or disk.
import { SQS } from "@aws-sdk/client-sqs";
import { awsSettings } from "../../../sdk/connection/target.ts";
import { batches } from "../../../shared/protocol/batches.ts";
import { byCallers, QUEUE, SLOTS } from "../workload.ts";
import type { System } from "./system.ts";

export { serve } from "./taskberth.ts";

const POLLERS = 4;

async function open(endpoint: string) {
  const sqs = new SQS(awsSettings({ deployment: "taskberth", endpoint }, {}));
  return { sqs, QueueUrl: (await sqs.createQueue({ QueueName: QUEUE })).QueueUrl };
}

export const work: System["work"] = async (endpoint, handler) => {
  const { sqs, QueueUrl } = await open(endpoint);
  async function poll() {
    for (;;) {
      const { Messages } = await sqs.receiveMessage({
        QueueUrl,
        MaxNumberOfMessages: SLOTS / POLLERS,
        WaitTimeSeconds: 20,
      });
      if (!Messages) continue;
      await Promise.all(Messages.map(({ Body }) => handler(JSON.parse(Body))));
      const Entries = Messages.map(({ ReceiptHandle }, index) => ({ Id: `${index}`, ReceiptHandle }));
      await sqs.deleteMessageBatch({ QueueUrl, Entries });
    }
  }
  for (let poller = 0; poller < POLLERS; poller++) void poll();
};

export const produce: System["produce"] = async (endpoint) => {
  const { sqs, QueueUrl } = await open(endpoint);
  const entry = (input, index) => ({ Id: `${index}`, MessageBody: JSON.stringify(input) });
  return {
    submit: (input) => sqs.sendMessage({ QueueUrl, MessageBody: JSON.stringify(input) }),
    submitMany: (inputs) =>
      byCallers(batches(inputs, 10), (ten) => sqs.sendMessageBatch({ QueueUrl, Entries: ten.map(entry) })),
    close: () => sqs.destroy(),
  };
};
