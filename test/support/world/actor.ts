import type { Clock, Random } from "../../../shared/protocol/clock.ts";
import type { FunctionId } from "../../../shared/protocol/names.ts";
import type { Call } from "./call.ts";
import type { Timeline } from "./timeline.ts";

export type Role = FunctionId | "producer" | "worker" | "operator";

/** Whether IAM lets a call through. */
export type Policy = (call: Call) => boolean;

/** One process: a Lambda container, a worker or a caller. It hears from the world only through timers and replies. */
export class Actor {
  state: "running" | "frozen" | "dead" = "running";
  thawedAt = Number.NEGATIVE_INFINITY;
  /** Called once, if it dies. */
  onDeath: (() => void) | undefined;
  readonly clock: Clock;
  #postponed: (() => void)[] = [];

  constructor(
    readonly name: string,
    readonly role: Role,
    readonly random: Random,
    private readonly timeline: Timeline,
    public skewMs: number,
    public policy: Policy = () => true,
  ) {
    this.clock = { now: () => timeline.now + this.skewMs, sleep: (ms, signal) => this.#sleep(ms, signal) };
  }

  get isFunction(): boolean {
    return this.role !== "producer" && this.role !== "worker" && this.role !== "operator";
  }

  /** Lets the process take a step: now, when it thaws, or never. */
  step(action: () => void): void {
    if (this.state === "running") action();
    else if (this.state === "frozen") this.#postponed.push(action);
  }

  freeze(): void {
    if (this.state === "running") this.state = "frozen";
  }

  thaw(): void {
    if (this.state !== "frozen") return;
    this.state = "running";
    this.thawedAt = this.timeline.now;
    for (const action of this.#postponed.splice(0)) this.timeline.after(0, () => this.step(action));
  }

  kill(): void {
    if (this.state === "dead") return;
    this.state = "dead";
    this.#postponed = [];
    this.onDeath?.();
  }

  #sleep(ms: number, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      if (signal?.aborted) return this.step(resolve);
      const finish = () => {
        timer.cancel();
        signal?.removeEventListener("abort", finish);
        this.step(resolve);
      };
      const timer = this.timeline.after(ms, finish);
      signal?.addEventListener("abort", finish);
    });
  }
}
