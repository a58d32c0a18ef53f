import { type Clock, type Random, steadyClock } from "../../shared/protocol/clock.ts";
import { asTaskberthError, type TaskberthError } from "../../shared/protocol/errors.ts";
import { systemRandom } from "../../shared/protocol/ids.ts";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { ECS_FLEET_VARIABLE, ECS_PROTECTION_VARIABLE } from "../../shared/protocol/names.ts";
import { after, backoff, waitFor } from "../timing/timing.ts";
import { setProtection, tellsOfSurplus } from "./ecs-agent.ts";

const RENEW_AFTER_MS = 10 * MINUTE;
const LONGEST_BACKOFF_MS = 2 * MINUTE;
/** How long a refusal is passed on. A worker that stays busy has asked again by then. */
const SURPLUS_MS = LONGEST_BACKOFF_MS + 30 * SECOND;
/** ECS throttles these requests, so a stream of short tasks must not make two for each. */
const RELEASE_AFTER_MS = 5 * SECOND;
/** The longest that a handler, or a worker that is stopping, waits for the agent. */
const PATIENCE_MS = SECOND;
/** The most that ECS grants. */
const LONGEST_MINUTES = 2880;

type Trouble = (error: TaskberthError) => void;

/**
 * Keeps an ECS task from being scaled in while any worker of its process has an assignment.
 *
 * Each request covers the longest timeout among the assignments. ECS may refuse a renewal once more tasks are protected
 * than the service wants, and a handler that blocks the event loop prevents one; the attempt is still covered then.
 */
export class ScaleInProtection {
  /** The name that the workers of this ECS service share, if they have been given one. */
  fleet?: string;
  readonly #agentUri: string;
  readonly #clock: Clock;
  readonly #random: Random;
  readonly #holds = new Set<{ minutes: number }>();
  #trouble?: Trouble;
  /** The minutes of the last request, which are zero for a release. */
  #askedMinutes = 0;
  /** Until when ECS may still be protecting the task. A request that had no answer may have taken effect. */
  #protectedUntil = 0;
  #renewAt = 0;
  #releaseAt = 0;
  #surplusUntil = 0;
  #failures = 0;
  /** Set when a worker has stopped, after which no retry may keep the process alive. */
  #leaving = false;
  /** Requests go one at a time, so that a slow release cannot undo a later protection. */
  #request?: Promise<void>;
  #cancelTimer?: () => void;

  constructor(agentUri: string, clock: Clock = steadyClock, random: Random = systemRandom) {
    this.#agentUri = agentUri;
    this.#clock = clock;
    this.#random = random;
  }

  /** Whether ECS has lately said that the fleet has more protected tasks than it wants. */
  get hasSurplus(): boolean {
    return this.fleet !== undefined && this.#clock.now() < this.#surplusUntil;
  }

  /** Protects the task for an attempt that may take `timeoutMs`, until the function returned is called. */
  hold(timeoutMs: number, trouble: Trouble): () => void {
    const hold = { minutes: Math.min(LONGEST_MINUTES, Math.ceil((timeoutMs + 2 * RENEW_AFTER_MS) / MINUTE)) };
    this.#trouble = trouble;
    this.#leaving = false;
    this.#holds.add(hold);
    this.#reconsider();
    return () => {
      if (!this.#holds.delete(hold)) return;
      this.#releaseAt = this.#clock.now() + RELEASE_AFTER_MS;
      this.#reconsider();
    };
  }

  /** Gives a request that is under way a moment to be answered. It never rejects. */
  async settled(): Promise<void> {
    if (this.#request) await waitFor(this.#clock, this.#request, PATIENCE_MS);
  }

  /** For a worker that has stopped. It releases the task at once, unless another worker of the process is busy. */
  async leave(): Promise<void> {
    if (this.#holds.size > 0) return;
    this.#leaving = true;
    this.#reconsider();
    await this.settled();
  }

  /** Makes the request that is due, or sets a timer for the next. */
  #reconsider(): void {
    this.#cancelTimer?.();
    if (this.#request) return;
    const minutes = Math.max(0, ...Array.from(this.#holds, (hold) => hold.minutes));
    const now = this.#clock.now();
    if (minutes === 0 && now >= this.#protectedUntil) return;
    const waitMs = this.#dueAt(minutes) - now;
    if (waitMs > 0) {
      this.#cancelTimer = after(this.#clock, waitMs, () => this.#reconsider());
      return;
    }
    this.#request = this.#ask(minutes).then(() => {
      this.#request = undefined;
      this.#reconsider();
      return this.#request;
    });
  }

  #dueAt(minutes: number): number {
    if (minutes === 0) return this.#leaving ? 0 : this.#releaseAt;
    return minutes > this.#askedMinutes ? 0 : this.#renewAt;
  }

  async #ask(minutes: number): Promise<void> {
    const until = this.#clock.now() + minutes * MINUTE;
    this.#askedMinutes = minutes;
    try {
      await setProtection(this.#agentUri, minutes);
      this.#failures = 0;
      if (minutes > 0) this.#surplusUntil = 0;
      this.#protectedUntil = minutes > 0 ? until : 0;
      this.#renewAt = this.#clock.now() + RENEW_AFTER_MS;
    } catch (cause) {
      const error = asTaskberthError(cause);
      if (tellsOfSurplus(error)) this.#surplusUntil = this.#clock.now() + SURPLUS_MS;
      const retryAt = this.#clock.now() + backoff(++this.#failures, this.#random, LONGEST_BACKOFF_MS, SECOND);
      this.#renewAt = retryAt;
      this.#releaseAt = Math.max(this.#releaseAt, retryAt);
      if (minutes > 0) this.#protectedUntil = Math.max(this.#protectedUntil, until);
      else if (this.#leaving) this.#protectedUntil = 0;
      this.#trouble?.(error);
    }
  }
}

/** ECS keeps one protection for the whole task, so the workers of a process share it. */
const protectionByAgent = new Map<string, ScaleInProtection>();

/** The protection of this process's ECS task, where `scaleFleet` has asked for it. */
export function processProtection(): ScaleInProtection | undefined {
  const agentUri = process.env.ECS_AGENT_URI;
  if (!agentUri || process.env[ECS_PROTECTION_VARIABLE] !== "true") return undefined;
  const protection = protectionByAgent.get(agentUri) ?? new ScaleInProtection(agentUri);
  protection.fleet = process.env[ECS_FLEET_VARIABLE] || undefined;
  protectionByAgent.set(agentUri, protection);
  return protection;
}
