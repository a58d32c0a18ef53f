import { ACCOUNT, REGION } from "../../../infra/local/calls.ts";
import { messageViolation, requestViolation } from "../../../infra/local/sqs-limits.ts";
import { DAY, HOUR, MINUTE, SECOND } from "../../../shared/protocol/limits.ts";
import { CLIENT_OPTIONS } from "./aws-clients.ts";
import { type Call, Refusal, type Reply } from "./call.ts";
import type { Conditions } from "./conditions.ts";
import type { Dice } from "./dice.ts";
import { type Message, Queue, type QueueSettings } from "./queue.ts";
import type { Timeline } from "./timeline.ts";

/** How long a new queue takes to exist for its users. */
export const QUEUE_SETTLE_MS = SECOND;
/** For so long after a delete the name cannot be used again. */
const DELETION_MS = MINUTE;

export const queueArn = (name: string) => `arn:aws:sqs:${REGION}:${ACCOUNT}:${name}`;

function refuse(violation: [code: string, message: string] | undefined): void {
  if (violation) throw new Refusal(...violation);
}

/** SQS on the wire, with the limits that AWS enforces. */
export class Sqs {
  readonly queues = new Map<string, Queue>();
  readonly #usableAt = new Map<string, number>();
  readonly #deletedAt = new Map<string, number>();

  constructor(
    private readonly timeline: Timeline,
    private readonly conditions: Conditions,
    private readonly dice: Dice,
  ) {}

  create(name: string, settings: QueueSettings): Queue {
    const url = `${CLIENT_OPTIONS.endpoint}/${ACCOUNT}/${name}`;
    const queue = new Queue(name, url, settings, this.timeline, this.conditions);
    this.queues.set(name, queue);
    return queue;
  }

  delete(name: string): void {
    this.queues.get(name)?.purge();
    this.queues.delete(name);
    this.#deletedAt.set(name, this.timeline.now);
  }

  serve(call: Call, answer: (reply: Reply) => void): void {
    const { operation, request } = call;
    refuse(requestViolation(operation, request));
    const give = (result: object) => answer({ status: 200, body: JSON.stringify(result) });
    if (operation !== "ReceiveMessage") {
      give(this.#perform(operation, request, call.fault === "partial"));
      return;
    }
    const { MaxNumberOfMessages: max = 1, WaitTimeSeconds = 0, VisibilityTimeout } = request;
    const waitMs = WaitTimeSeconds * SECOND;
    const visibilityMs = VisibilityTimeout && VisibilityTimeout * SECOND;
    this.#queue(request).poll(call.fault === "partial" ? 1 : max, waitMs, visibilityMs, (messages) => {
      give(messages.length === 0 ? {} : { Messages: messages.map(onWire) });
    });
  }

  #perform(operation: string, request, partial: boolean): object {
    if (operation === "CreateQueue") return { QueueUrl: this.#createQueue(request).url };
    if (operation === "ListQueues") return this.#list(request, partial);
    const queue = this.#queue(request);
    if (operation.endsWith("Batch")) return this.#batch(operation.slice(0, -"Batch".length), request, partial);
    switch (operation) {
      case "SendMessage":
        return { MessageId: this.#send(queue, request) };
      case "DeleteMessage":
        queue.delete(request.ReceiptHandle);
        return {};
      case "ChangeMessageVisibility":
        if (queue.changeVisibility(request.ReceiptHandle, request.VisibilityTimeout * SECOND)) return {};
        throw new Refusal("MessageNotInflight", "The message is not in flight.");
      case "DeleteQueue":
        this.delete(queue.name);
        return {};
      case "GetQueueUrl":
        return { QueueUrl: queue.url };
      case "GetQueueAttributes": {
        const createdAt = (this.#usableAt.get(queue.name) ?? QUEUE_SETTLE_MS) - QUEUE_SETTLE_MS;
        return {
          Attributes: {
            QueueArn: queueArn(queue.name),
            CreatedTimestamp: String(Math.floor(createdAt / SECOND)),
            ApproximateNumberOfMessages: String(queue.visibleCount),
          },
        };
      }
      default:
        throw new Error(`The test world's SQS has no ${operation}.`);
    }
  }

  #queue({ QueueUrl, QueueName = QueueUrl?.split("/").at(-1) }): Queue {
    const queue = this.queues.get(QueueName);
    if (queue && this.timeline.now >= (this.#usableAt.get(QueueName) ?? 0)) return queue;
    throw new Refusal("QueueDoesNotExist", "The specified queue does not exist.");
  }

  #createQueue({ QueueName: name, Attributes: attributes = {} }): Queue {
    if (this.timeline.now < (this.#deletedAt.get(name) ?? -DELETION_MS) + DELETION_MS) {
      throw new Refusal("QueueDeletedRecently", "You must wait 60 seconds after deleting a queue.");
    }
    const existing = this.queues.get(name);
    if (existing) return existing;
    const { VisibilityTimeout = 30, MessageRetentionPeriod = (4 * DAY) / SECOND } = attributes;
    const [visibilityMs, retentionMs] = [VisibilityTimeout * SECOND, MessageRetentionPeriod * SECOND];
    if (!(visibilityMs <= 12 * HOUR && retentionMs >= MINUTE && retentionMs <= 14 * DAY)) {
      throw new Refusal("InvalidAttributeValue", "An attribute is out of range.");
    }
    this.#usableAt.set(name, this.timeline.now + QUEUE_SETTLE_MS);
    return this.create(name, { visibilityMs, retentionMs });
  }

  /** Only a request with `MaxResults` is given a token for the rest. */
  #list({ QueueNamePrefix = "", MaxResults, NextToken = "" }, partial: boolean) {
    const names = [...this.queues.keys()].filter((name) => name.startsWith(QueueNamePrefix) && name > NextToken).sort();
    const page = names.slice(0, partial && MaxResults ? 1 : (MaxResults ?? 1000));
    return {
      QueueUrls: page.length === 0 ? undefined : page.map((name) => this.queues.get(name)?.url),
      NextToken: MaxResults && page.length < names.length ? page.at(-1) : undefined,
    };
  }

  #send(queue: Queue, message): string {
    refuse(messageViolation(message));
    const { MessageBody, DelaySeconds = 0, MessageAttributes: attributes } = message;
    return queue.send(MessageBody, { delayMs: DelaySeconds * SECOND, attributes });
  }

  #batch(operation: string, { QueueUrl, Entries: entries = [] }, partial: boolean) {
    const result = { Successful: [] as object[], Failed: [] as object[] };
    for (const { Id, ...entry } of entries) {
      try {
        if (partial && this.dice.chance(0.5)) throw new Refusal("InternalError", "The entry failed.", 500);
        result.Successful.push({ Id, ...this.#perform(operation, { ...entry, QueueUrl }, false) });
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        result.Failed.push({ Id, Code: error.code, Message: error.message, SenderFault: error.status < 500 });
      }
    }
    return result;
  }
}

export function systemAttributes({ receives, sentAt }: Message) {
  return { ApproximateReceiveCount: String(receives), SentTimestamp: String(sentAt) };
}

function onWire(message: Message) {
  const { id, receipt, body, attributes } = message;
  return {
    MessageId: id,
    ReceiptHandle: receipt,
    Body: body,
    Attributes: systemAttributes(message),
    MessageAttributes: attributes,
  };
}
