import type { Conditions } from "./conditions.ts";
import type { Timeline, Timer } from "./timeline.ts";

export interface Message {
  id: string;
  body: string;
  attributes?: Record<string, { DataType: string; StringValue?: string }>;
  sentAt: number;
  receives: number;
  /** Names the latest receive. */
  receipt?: string;
  timer?: Timer;
}

export interface QueueSettings {
  visibilityMs: number;
  retentionMs: number;
  /** Where a message goes when it has been received `maxReceiveCount` times. */
  redrive?: { maxReceiveCount: number; deadLetters: Queue };
}

/** One standard SQS queue. */
export class Queue {
  /** Everything that has not been deleted: delayed, visible or in flight. */
  readonly messages = new Set<Message>();
  /** Called whenever a message becomes visible and no poll takes it. */
  onVisible: (() => void) | undefined;
  readonly #visible = new Set<Message>();
  readonly #receipts = new Map<string, Message>();
  readonly #polls = new Set<() => void>();
  #serial = 0;

  constructor(
    readonly name: string,
    readonly url: string,
    readonly settings: QueueSettings,
    private readonly timeline: Timeline,
    private readonly conditions: Conditions,
  ) {}

  get visibleCount(): number {
    return this.#visible.size;
  }

  /** Sends text as it is, and anything else as JSON. Gives the message's id. */
  send(content: unknown, { delayMs = 0, attributes }: { delayMs?: number; attributes?: Message["attributes"] } = {}) {
    const body = typeof content === "string" ? content : JSON.stringify(content);
    const id = `${this.name}-${++this.#serial}`;
    for (const lateness of this.conditions.deliveries(this.name, body)) {
      this.#add({ id, body, attributes, sentAt: this.timeline.now, receives: 0 }, delayMs + lateness);
    }
    return id;
  }

  /** Takes what is visible now. */
  take(max: number, visibilityMs = this.settings.visibilityMs): Message[] {
    const { retentionMs, redrive } = this.settings;
    const taken: Message[] = [];
    for (const message of this.#visible) {
      if (taken.length === max) break;
      if (this.timeline.now - message.sentAt > retentionMs) this.#remove(message);
      else if (redrive && message.receives >= redrive.maxReceiveCount) {
        this.#remove(message);
        redrive.deadLetters.#add(message, 0);
      } else {
        message.receives++;
        message.receipt = `receipt-${++this.#serial}`;
        this.#receipts.set(message.receipt, message);
        this.#hide(message, visibilityMs);
        taken.push({ ...message });
      }
    }
    return taken;
  }

  /** Answers as soon as there is anything, or with nothing after `waitMs`. */
  poll(max: number, waitMs: number, visibilityMs: number | undefined, answer: (messages: Message[]) => void): void {
    const finish = (messages: Message[]) => {
      this.#polls.delete(attempt);
      timer.cancel();
      answer(messages);
    };
    const attempt = () => {
      const messages = this.take(max, visibilityMs);
      if (messages.length > 0) finish(messages);
    };
    const timer = this.timeline.after(waitMs, () => finish([]));
    this.#polls.add(attempt);
    attempt();
  }

  /** As in SQS, an outdated receipt succeeds and deletes nothing. */
  delete(receipt: string): void {
    const message = this.#receipts.get(receipt);
    this.#receipts.delete(receipt);
    if (message?.receipt === receipt) this.#remove(message);
  }

  /** False if the receipt's message is not in flight. */
  changeVisibility(receipt: string, ms: number): boolean {
    const message = this.#receipts.get(receipt);
    if (message?.receipt !== receipt || !this.messages.has(message) || this.#visible.has(message)) return false;
    this.#hide(message, ms);
    return true;
  }

  purge(): void {
    for (const message of this.messages) this.#remove(message);
  }

  #add(message: Message, hiddenMs: number): void {
    this.messages.add(message);
    this.#hide(message, hiddenMs);
  }

  #hide(message: Message, ms: number): void {
    this.#visible.delete(message);
    message.timer?.cancel();
    message.timer = this.timeline.after(ms, () => {
      this.#visible.add(message);
      for (const attempt of this.#polls) attempt();
      if (this.#visible.size > 0) this.onVisible?.();
    });
  }

  #remove(message: Message): void {
    message.timer?.cancel();
    this.messages.delete(message);
    this.#visible.delete(message);
  }
}
