import { DeleteMessageBatchCommand, type Message, ReceiveMessageCommand } from "@aws-sdk/client-sqs";
import { asTaskberthError, TaskberthError } from "../../shared/protocol/errors.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { quote } from "../../shared/protocol/text.ts";
import { type InboxMessage, inboxMessage } from "../../shared/protocol/workers.ts";
import { after, backoff } from "../timing/timing.ts";
import type { Host } from "./host.ts";

export interface Recipient {
  url: string;
  /** Aborts when the registration is over. */
  closed: AbortSignal;
  /** Called after every poll that was answered, with no messages if it was empty. */
  received(messages: InboxMessage[]): void;
  missing(): void;
}

const WAIT_SECONDS = 20;
/** The poll after a failure is short, so that the worker soon knows that it is well again. */
const RETRY_WAIT_SECONDS = 1;
const POLL_TIMEOUT_MS = (WAIT_SECONDS + 5) * SECOND;
const SQS_BATCH = 10;
/** Nothing waits on a delete, so it can wait for company. */
const DELETE_AFTER_MS = SECOND;
const KNOWN_TYPES = new Set<unknown>(inboxMessage.options.map((option) => option.shape.type.value));

/** Long-polls a registration's queue for as long as it lasts, whatever goes wrong. */
export class Inbox {
  /** Why the last poll failed, if it did. */
  failure?: TaskberthError;
  readonly #host: Host;
  readonly #recipient: Recipient;
  #receipts: string[] = [];
  #cancelDelete?: () => void;

  constructor(host: Host, recipient: Recipient) {
    this.#host = host;
    this.#recipient = recipient;
    recipient.closed.addEventListener("abort", () => this.#cancelDelete?.());
  }

  async poll(): Promise<void> {
    const { connection } = this.#host;
    const { url, closed } = this.#recipient;
    let failures = 0;
    while (!closed.aborted) {
      const WaitTimeSeconds = failures > 0 ? RETRY_WAIT_SECONDS : WAIT_SECONDS;
      const input = { QueueUrl: url, MaxNumberOfMessages: SQS_BATCH, WaitTimeSeconds };
      try {
        const { Messages: messages = [] } = await this.#aws("sqs:ReceiveMessage", (abortSignal) =>
          connection.sqs.send(new ReceiveMessageCommand(input), { abortSignal }),
        );
        if (closed.aborted) return;
        failures = 0;
        this.failure = undefined;
        this.#recipient.received(messages.flatMap((message) => this.#read(message) ?? []));
        for (const { ReceiptHandle } of messages) if (ReceiptHandle) this.#discard(ReceiptHandle);
      } catch (cause) {
        if (closed.aborted) return;
        const error = asTaskberthError(cause);
        if (error.cause instanceof Error && /QueueDoesNotExist|NonExistentQueue/.test(error.cause.name)) {
          this.#recipient.missing();
        }
        this.failure = error;
        this.#host.trouble(error);
        await connection.clock.sleep(backoff(++failures, connection.random, 5 * SECOND), closed);
      }
    }
  }

  #read({ Body: body = "" }: Message): InboxMessage | undefined {
    try {
      const message: { type?: unknown } = JSON.parse(body);
      // A later release may send new types.
      return typeof message.type === "string" && !KNOWN_TYPES.has(message.type)
        ? undefined
        : inboxMessage.parse(message);
    } catch (cause) {
      const message = `A message in the inbox could not be read, and was dropped: ${quote(body)}.`;
      this.#host.trouble(new TaskberthError("UNSUPPORTED_FORMAT", message, { cause }));
      return undefined;
    }
  }

  #discard(receipt: string): void {
    if (this.#receipts.push(receipt) === SQS_BATCH) void this.#delete();
    else this.#cancelDelete ??= after(this.#host.connection.clock, DELETE_AFTER_MS, () => void this.#delete());
  }

  /** Is not retried: a message that stays comes again, is known for a duplicate, and is deleted then. */
  async #delete(): Promise<void> {
    this.#cancelDelete?.();
    this.#cancelDelete = undefined;
    const Entries = this.#receipts.splice(0).map((ReceiptHandle, index) => ({ Id: String(index), ReceiptHandle }));
    const command = new DeleteMessageBatchCommand({ QueueUrl: this.#recipient.url, Entries });
    try {
      await this.#aws("sqs:DeleteMessage", (abortSignal) => this.#host.connection.sqs.send(command, { abortSignal }));
    } catch (error) {
      if (!this.#recipient.closed.aborted) this.#host.trouble(asTaskberthError(error));
    }
  }

  #aws<T>(permission: string, send: (abortSignal: AbortSignal) => Promise<T>): Promise<T> {
    const { url, closed } = this.#recipient;
    const attempted = { permission, resource: `the inbox ${url}`, grant: "grantWork()" };
    return this.#host.connection.aws(attempted, { signal: closed, timeoutMs: POLL_TIMEOUT_MS }, send);
  }
}
