import { formatDuration } from "../../shared/protocol/duration.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { quote } from "../../shared/protocol/text.ts";
import type { Abort, Assignment, RunOutcome } from "../../shared/protocol/workers.ts";
import type { Handler } from "../activities.ts";
import { snapshot } from "../payload.ts";
import { after, waitFor } from "../timing.ts";
import type { ControlTime } from "./control-time.ts";
import type { StartedEvent } from "./events.ts";
import { runHandler, type Surroundings, type Verdict } from "./handler.ts";
import type { Host } from "./host.ts";
import { withFields } from "./logger.ts";
import { Progress } from "./progress.ts";

export interface Ending {
  outcome: RunOutcome;
  /** Where the handler outlives its run: resolves when its slot is free again. */
  vacated?: Promise<void>;
}

type Limit = "deadline" | "timeout" | "progressTimeout";

const ABORT_MESSAGES = {
  CANCELLED: "The task was cancelled.",
  TIMED_OUT: "The attempt timed out.",
  WORKER_LOST: "The task is no longer this worker's.",
  WORKER_STOPPING: "The worker is stopping, and has handed the task back.",
};
const FAILURE_MESSAGES = {
  threw: "A handler threw.",
  unusable: "A handler's answer could not be used.",
  timedOut: "A handler timed out.",
};
const handedBack = (started: boolean): RunOutcome => ({ type: "handedBack", started });
/** How long a handler may take to heed its signal before it is reported as hung. */
const HUNG_AFTER_MS = 5 * SECOND;

/** One assignment, from its arrival until its handler has let go of its slot. */
export class Run {
  readonly ended: Promise<Ending>;
  readonly #assignment: Assignment;
  readonly #host: Host;
  readonly #time: ControlTime;
  readonly #progress: Progress;
  readonly #abort = new AbortController();
  readonly #limits = new Map<Limit, { dueAt: number; cancel(): void }>();
  #phase: "waiting" | "running" | "over" = "waiting";
  /** Set by an abort. Whatever the handler does after that is ignored. */
  #imposed?: Verdict;
  #onImposed?: (verdict: Verdict) => void;

  constructor(assignment: Assignment, worker: string, host: Host, time: ControlTime) {
    this.#assignment = assignment;
    this.#host = host;
    this.#time = time;
    const { token, taskId } = assignment;
    this.#progress = new Progress(host, { worker, token, taskId }, () => this.abort("WORKER_LOST"));
    this.ended = this.#live();
  }

  get waiting(): boolean {
    return this.#phase === "waiting";
  }

  /** A handler that has already finished keeps its outcome. */
  abort(code: Abort["reason"] | "WORKER_STOPPING", outcome = handedBack(!this.waiting)): void {
    const reason = new TaskberthError(code, ABORT_MESSAGES[code], { details: { taskId: this.#assignment.taskId } });
    this.#progress.abandon(reason);
    if (this.#phase === "over") return;
    this.#end();
    this.#imposed = { outcome, thrown: reason };
    this.#onImposed?.(this.#imposed);
    this.#abort.abort(reason);
  }

  async #live(): Promise<Ending> {
    const { notBefore = 0, deadline } = this.#assignment;
    const { connection, slots } = this.#host;
    const { signal } = this.#abort;
    if (deadline !== undefined) this.#limit("deadline", deadline - this.#time.earliest);
    while (!signal.aborted && this.#time.likely < notBefore) {
      await connection.clock.sleep(notBefore - this.#time.likely, signal);
    }
    const admitted = await slots.take(signal);
    // Each handler starts in a turn of its own, so that one which has finished is not timed through its neighbours' work.
    if (admitted) await connection.clock.sleep(0);
    if (deadline !== undefined && this.#time.latest >= deadline) this.#timeOut("deadline");
    if (!this.#imposed) return this.#execute();
    if (admitted) slots.give();
    return { outcome: this.#imposed.outcome };
  }

  async #execute(): Promise<Ending> {
    const { taskId, queue, activity, attempt, run, readyAt, input, timeoutMs, progressTimeoutMs } = this.#assignment;
    const { connection, slots, handlers } = this.#host;
    const startedAt = connection.clock.now();
    const started = { taskId, queue, activity, attempt, run, queueMs: Math.max(0, this.#time.earliest - readyAt) };
    const imposed = new Promise<Verdict>((resolve) => {
      this.#onImposed = resolve;
    });
    this.#phase = "running";
    this.#limit("timeout", timeoutMs);
    this.#limit("progressTimeout", progressTimeoutMs);
    this.#host.emit("started", started);

    let settled = false;
    const handled = runHandler(handlers.get(activity) ?? unknownActivity, input, this.#surroundings()).then(
      (verdict) => {
        settled = true;
        this.#enforceLimits();
        this.#end();
        return this.#heededStopping(verdict) ? { ...verdict, outcome: handedBack(true) } : verdict;
      },
    );
    const verdict = await Promise.race([imposed, handled]);
    this.#announce(started, verdict, connection.clock.now() - startedAt);

    // A handler that heeds its signal at once is spared a second report.
    if (!settled) await connection.clock.sleep(0);
    if (!settled) return { outcome: verdict.outcome, vacated: this.#outlive(handled) };
    slots.give();
    // A checkpoint that was not awaited must still land before the outcome makes its token stale.
    await this.#progress.finish();
    return { outcome: verdict.outcome };
  }

  #surroundings(): Surroundings {
    const { taskId, namespace, queue, activity, attempt, run } = this.#assignment;
    const { lastProgress, resumeValue, sequence, index, scheduledTime } = this.#assignment;
    return {
      ...{ taskId, namespace, queue, activity, attempt, run },
      ...{ lastProgress, resumeValue, sequence, index, scheduledTime },
      log: withFields(this.#host.logger, { taskId, queue, activity, attempt }),
      signal: this.#abort.signal,
      stopping: this.#host.stopping,
      progress: (details) => {
        const stored = this.#storeProgress(details);
        // A report that the handler does not await must not end the process.
        stored.catch(() => {});
        return stored;
      },
    };
  }

  async #storeProgress(details: unknown): Promise<void> {
    const { taskId, progressTimeoutMs } = this.#assignment;
    this.#enforceLimits();
    let value: unknown;
    try {
      ({ value } = snapshot(details, "progress"));
    } catch (error) {
      this.#host.logger.warn("A progress report was refused.", { taskId, error: String(error) });
      throw error;
    }
    if (this.#phase === "running") this.#limit("progressTimeout", progressTimeoutMs);
    return this.#progress.store(value);
  }

  /** Whether the handler threw only because it passed `ctx.stopping` on, which is no fault of the task's. */
  #heededStopping({ thrown }: Verdict): boolean {
    const { aborted, reason } = this.#host.stopping;
    return aborted && (thrown === reason || (thrown instanceof Error && thrown.cause === reason));
  }

  #announce(started: StartedEvent, { outcome, thrown }: Verdict, runMs: number): void {
    const { taskId, activity, attempt } = started;
    const { type, ...details } = outcome;
    if (type === "threw" || type === "unusable" || type === "timedOut") {
      this.#host.logger.warn(FAILURE_MESSAGES[type], { taskId, activity, attempt, error: details });
    }
    const error = outcome.type === "unusable" ? new TaskberthError(outcome.code, outcome.message) : thrown;
    this.#host.emit("outcome", { ...started, type: type === "handedBack" ? "aborted" : type, runMs, error });
  }

  /** Keeps the slot for a handler that ignores its signal, until it settles or `replaceHungAfter` has passed. */
  async #outlive(handled: Promise<unknown>): Promise<void> {
    const { connection, slots, replaceHungAfterMs = Number.POSITIVE_INFINITY } = this.#host;
    const { taskId, activity } = this.#assignment;
    const settlesWithin = (ms: number) => waitFor(connection.clock, handled, ms, connection.closed);
    const patienceMs = Math.min(HUNG_AFTER_MS, replaceHungAfterMs);
    if (!(await settlesWithin(patienceMs)) && !connection.closed.aborted) {
      const replaced = Number.isFinite(replaceHungAfterMs);
      const message =
        `The ${quote(activity)} handler of task ${quote(taskId)} is still running after its signal aborted. ` +
        `It keeps its slot ${replaced ? `for ${formatDuration(replaceHungAfterMs)} in all` : "until it ends"}.`;
      this.#host.trouble(new TaskberthError("HANDLER_HUNG", message, { details: { taskId, activity } }));
      await (replaced ? settlesWithin(replaceHungAfterMs - patienceMs) : handled);
    }
    slots.give();
  }

  #limit(limit: Limit, ms: number | undefined): void {
    if (ms === undefined) return;
    const { clock } = this.#host.connection;
    this.#limits.get(limit)?.cancel();
    this.#limits.set(limit, { dueAt: clock.now() + ms, cancel: after(clock, ms, () => this.#timeOut(limit)) });
  }

  /** A handler that blocked the event loop may have passed a limit whose timer has had no chance to fire. */
  #enforceLimits(): void {
    const now = this.#host.connection.clock.now();
    for (const [limit, { dueAt }] of this.#limits) if (this.#phase === "running" && dueAt < now) this.#timeOut(limit);
  }

  #timeOut(limit: Limit): void {
    this.abort("TIMED_OUT", { type: "timedOut", clock: limit === "deadline" ? "timeout" : limit });
  }

  #end(): void {
    this.#phase = "over";
    for (const { cancel } of this.#limits.values()) cancel();
  }
}

const unknownActivity: Handler = (_input, ctx) => {
  throw new Error(`This worker has no activity ${quote(ctx.activity)}.`);
};
