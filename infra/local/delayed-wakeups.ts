import { SECOND } from "../../shared/protocol/limits.ts";
import { demand, type Service } from "./calls.ts";
import { localQueue } from "./queues.ts";
import { queueName } from "./sqs.ts";
import type { Outgoing } from "./sqs-limits.ts";

interface Delayed {
  queue: string;
  body: string;
  dueAt: number;
}

const WAKEUP_QUEUES = [localQueue("timers"), localQueue("redrive")];

/**
 * The emulator counts a message's delay in real time. This remembers the delayed wake-ups, so that they can be sent
 * again when the runtime's clock has moved. The originals still arrive, and a repeated wake-up does no harm.
 */
export class DelayedWakeups {
  readonly #sqs: Service;
  readonly #now: () => number;
  readonly #delayed = new Map<Delayed, NodeJS.Timeout>();

  constructor(sqs: Service, now: () => number) {
    this.#sqs = sqs;
    this.#now = now;
  }

  readonly serve: Service = (call) => {
    const queue = queueName(call.input.QueueUrl);
    if (call.action.startsWith("SendMessage") && WAKEUP_QUEUES.includes(queue)) {
      for (const { MessageBody: body, DelaySeconds } of (call.input.Entries ?? [call.input]) as Outgoing[]) {
        if (!DelaySeconds) continue;
        const message = { queue, body, dueAt: this.#now() + DelaySeconds * SECOND };
        this.#delayed.set(message, setTimeout(() => this.#forget(message), DelaySeconds * SECOND).unref());
      }
    }
    return this.#sqs(call);
  };

  /** Sends at once those that are due. Delays are rounded up to whole seconds, so that includes the next second's. */
  async sendDue(): Promise<void> {
    const due = [...this.#delayed.keys()].filter(({ dueAt }) => dueAt <= this.#now() + SECOND);
    for (const message of due) await this.#send(message, 0);
  }

  /** Sends them all again, each with what is left of its delay. */
  async sendRest(): Promise<void> {
    for (const message of [...this.#delayed.keys()]) {
      await this.#send(message, Math.max(0, Math.ceil((message.dueAt - this.#now()) / SECOND)));
    }
  }

  close(): void {
    for (const message of this.#delayed.keys()) this.#forget(message);
  }

  async #send(message: Delayed, DelaySeconds: number): Promise<void> {
    this.#forget(message);
    const input = { QueueUrl: message.queue, MessageBody: message.body, DelaySeconds };
    await demand(this.serve, { service: "sqs", action: "SendMessage", input, caller: "runtime" });
  }

  #forget(message: Delayed): void {
    clearTimeout(this.#delayed.get(message));
    this.#delayed.delete(message);
  }
}
