import { Duration } from "aws-cdk-lib";
import type { IKey } from "aws-cdk-lib/aws-kms";
import { Queue, QueueEncryption } from "aws-cdk-lib/aws-sqs";
import type { Construct } from "constructs";
import { QUEUES, type QueueId } from "../../shared/platform.ts";
import { EVENT_SOURCE_WIRING, WIRING } from "../../shared/wiring.ts";

export type Queues = Record<QueueId, { queue: Queue; deadLetters: Queue }>;

export const queueName = (deployment: string, id: QueueId): string => `${deployment}-${id}`;
export const deadLetterQueueName = (deployment: string, id: QueueId): string => `${queueName(deployment, id)}-dead`;

/** Queues have fixed names, so they always go with the stack. */
export function createQueues(scope: Construct, deployment: string, key?: IKey): Queues {
  const common = {
    retentionPeriod: Duration.days(EVENT_SOURCE_WIRING.retentionDays),
    enforceSSL: true,
    ...(key
      ? { encryption: QueueEncryption.KMS, encryptionMasterKey: key }
      : { encryption: QueueEncryption.SQS_MANAGED }),
  };
  const create = (id: QueueId) => {
    const consumers = Object.values(WIRING).filter(({ consumes }) => consumes === id);
    const timeoutSeconds = Math.max(...consumers.map((consumer) => consumer.timeoutSeconds));
    const deadLetters = new Queue(scope, `${id}DeadLetters`, {
      ...common,
      queueName: deadLetterQueueName(deployment, id),
    });
    const queue = new Queue(scope, `${id}Queue`, {
      ...common,
      queueName: queueName(deployment, id),
      visibilityTimeout: Duration.seconds(EVENT_SOURCE_WIRING.visibilityFactor * timeoutSeconds),
      deadLetterQueue: { queue: deadLetters, maxReceiveCount: EVENT_SOURCE_WIRING.maxReceiveCount },
    });
    return { queue, deadLetters };
  };
  return Object.fromEntries(QUEUES.map((id) => [id, create(id)])) as Queues;
}
