import type { Clock } from "../../shared/protocol/clock.ts";
import type { TaskberthError } from "../../shared/protocol/errors.ts";
import { after } from "../timing/timing.ts";
import type { ScaleInProtection } from "./scale-in-protection.ts";

/**
 * Knows whether a worker is busy, over all its registrations. An assignment counts from its arrival until its outcome
 * is reported and its handler has ended.
 */
export class Workload {
  readonly protection?: ScaleInProtection;
  readonly #clock: Clock;
  readonly #trouble: (error: TaskberthError) => void;
  readonly #assignments = new Set<{ unprotect?(): void }>();
  #idle?: { ms: number; action(): void };
  #cancelTimer?: () => void;

  constructor(clock: Clock, trouble: (error: TaskberthError) => void, protection?: ScaleInProtection) {
    this.#clock = clock;
    this.#trouble = trouble;
    this.protection = protection;
  }

  /** Counts an assignment whose attempt may take `timeoutMs`, until the function returned is called. */
  add(timeoutMs: number): () => void {
    const assignment = { unprotect: this.protection?.hold(timeoutMs, this.#trouble) };
    this.#assignments.add(assignment);
    this.#restartTimer();
    return () => {
      assignment.unprotect?.();
      this.#assignments.delete(assignment);
      this.#restartTimer();
    };
  }

  /** A handler that blocks the event loop would keep the request for protection from leaving, so it waits for this. */
  async whenProtected(): Promise<void> {
    await this.protection?.settled();
  }

  /** Calls `action` once there has been no assignment for `ms`. */
  whenIdleFor(ms: number, action: () => void): void {
    this.#idle = { ms, action };
    this.#restartTimer();
  }

  /** Leaves no timer and no protection behind, even where a handler never ends. */
  async close(): Promise<void> {
    this.#idle = undefined;
    this.#restartTimer();
    for (const { unprotect } of this.#assignments) unprotect?.();
    await this.protection?.leave();
  }

  #restartTimer(): void {
    this.#cancelTimer?.();
    const idle = this.#assignments.size === 0 ? this.#idle : undefined;
    this.#cancelTimer = idle && after(this.#clock, idle.ms, idle.action);
  }
}
