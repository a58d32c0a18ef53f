import type { QueueId } from "../../shared/platform.ts";
import { DAY, SECOND } from "../../shared/protocol/limits.ts";
import { DEFAULT_DEPLOYMENT, FUNCTIONS } from "../../shared/protocol/names.ts";
import { EVENT_SOURCE_WIRING, WIRING } from "../../shared/wiring.ts";
import { demand, type Service } from "./calls.ts";
import { queueArn } from "./sqs.ts";

export const localQueue = (id: QueueId): string => `${DEFAULT_DEPLOYMENT}-${id}`;
export const localDeadLetters = (id: QueueId): string => `${localQueue(id)}-dead`;

/** Each function that is fed by a queue, with that queue. */
export const CONSUMERS = FUNCTIONS.flatMap((id) => {
  const queue = WIRING[id].consumes;
  return queue ? [{ id, queue }] : [];
});

/** Creates the queues of the wiring, each with its dead-letter queue. */
export async function createQueues(sqs: Service): Promise<void> {
  const { visibilityFactor, maxReceiveCount, retentionDays } = EVENT_SOURCE_WIRING;
  const create = (QueueName: string, attributes = {}) => {
    const Attributes = { MessageRetentionPeriod: String((retentionDays * DAY) / SECOND), ...attributes };
    return demand(sqs, { service: "sqs", action: "CreateQueue", input: { QueueName, Attributes }, caller: "runtime" });
  };
  for (const { id, queue } of CONSUMERS) {
    await create(localDeadLetters(queue));
    await create(localQueue(queue), {
      VisibilityTimeout: String(visibilityFactor * WIRING[id].timeoutSeconds),
      RedrivePolicy: JSON.stringify({ deadLetterTargetArn: queueArn(localDeadLetters(queue)), maxReceiveCount }),
    });
  }
}
