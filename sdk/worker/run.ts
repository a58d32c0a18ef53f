import { setMaxListeners } from "node:events";
import { type Duration, formatDuration } from "../../shared/protocol/duration.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { Units } from "../../shared/protocol/requirements.ts";
import { quote } from "../../shared/protocol/text.ts";
import type { Abort, Assignment, RunOutcome } from "../../shared/protocol/workers.ts";
import type { Handler } from "../activities/activities.ts";
import { packSmall } from "../payloads/parcel.ts";
import { after, safeToIgnore, waitFor } from "../timing/timing.ts";
import { readChildren } from "./children.ts";
import type { ControlTime } from "./control-time.ts";
import { answeringFor } from "./crashes.ts";
import { Emitter } from "./emitter.ts";
import type { StartedEvent } from "./events.ts";
import { readExtension, runHandler, type Surroundings, threw, unusable, type Verdict } from "./handler.ts";
import type { Host } from "./host.ts";
import { withFields } from "./logger.ts";
import { Progress } from "./progress.ts";
import { type Given, RunPayloads } from "./run-payloads.ts";
import { StepRequests } from "./step-requests.ts";
import { describeThrown } from "./thrown.ts";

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
  retried: "A handler asked for a retry.",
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
  readonly #units: Units;
  readonly #worker: string;
  readonly #host: Host;
  readonly #time: ControlTime;
  readonly #progress: Progress;
  readonly #emitter: Emitter;
  readonly #steps: StepRequests;
  readonly #payloads: RunPayloads;
  #given: Given = {};
  readonly #abort = new AbortController();
  readonly #limits = new Map<Limit, { dueAt: number; cancel(): void }>();
  #phase: "waiting" | "running" | "over" = "waiting";
  /** Set by an abort. Whatever the handler does after that is ignored. */
  #imposed?: Verdict;
  /** Set by an error that the handler's work left uncaught. It replaces the handler's own verdict. */
  #uncaught?: Verdict;
  #onImposed?: (verdict: Verdict) => void;

  constructor(assignment: Assignment, worker: string, host: Host, time: ControlTime) {
    this.#assignment = assignment;
    this.#units = assignment.resources ?? {};
    this.#worker = worker;
    this.#host = host;
    this.#time = time;
    const { token, taskId } = assignment;
    const sender = { host, address: { worker, token, taskId }, onStale: () => this.abort("WORKER_LOST") };
    this.#progress = new Progress(sender);
    this.#emitter = new Emitter(sender);
    const speaking = (request: Promise<void>) => this.#speaking(request);
    this.#steps = new StepRequests(sender, { assignment, time, speaking, resumeValue: () => this.#given.resumeValue });
    this.#payloads = new RunPayloads(host);
    // A handler may pass its signal to any number of calls at once.
    setMaxListeners(0, this.#abort.signal);
    this.ended = this.#live();
  }

  get waiting(): boolean {
    return this.#phase === "waiting";
  }

  /** Whether the run has ended or is waiting for AWS, so that the control plane may not know how it stands. */
  get hasNews(): boolean {
    const isSending = this.#progress.isSending || this.#emitter.isSending || this.#steps.isSending;
    return this.#phase === "over" || isSending || this.#payloads.isFetching;
  }

  /** To be called once the outcome has been reported. */
  releaseUploads(): Promise<void> {
    return this.#payloads.release();
  }

  /** A handler that has already finished keeps its outcome. */
  abort(code: Abort["reason"] | "WORKER_STOPPING", outcome = handedBack(!this.waiting)): void {
    const reason = new TaskberthError(code, ABORT_MESSAGES[code], { details: { taskId: this.#assignment.taskId } });
    this.#progress.abandon(reason);
    this.#emitter.abandon(reason);
    this.#steps.abandon(reason);
    this.#payloads.abandon(reason);
    if (this.#phase === "over") return;
    this.#end();
    this.#imposed = { outcome, thrown: reason };
    this.#onImposed?.(this.#imposed);
    this.#abort.abort(reason);
  }

  async #live(): Promise<Ending> {
    const { notBefore = 0, deadline } = this.#assignment;
    const { connection, slots, workload } = this.#host;
    const { signal } = this.#abort;
    if (deadline !== undefined) this.#limit("deadline", deadline - this.#time.earliest);
    while (!signal.aborted && this.#time.likely < notBefore) {
      await connection.clock.sleep(notBefore - this.#time.likely, signal);
    }
    const admitted = await slots.take(this.#units, signal);
    if (admitted) await workload.whenProtected();
    if (admitted) await this.#fetchPayloads();
    // Without a turn of the event loop to itself, a finished handler could time out while its neighbours block.
    if (admitted) await connection.clock.sleep(0);
    if (deadline !== undefined && this.#time.latest >= deadline) this.#timeOut("deadline");
    if (!this.#imposed) return this.#execute();
    if (admitted) slots.give(this.#units);
    return { outcome: this.#imposed.outcome };
  }

  /** The attempt's time begins with its handler, so after a slow download the control plane is told to count afresh. */
  async #fetchPayloads(): Promise<void> {
    const { clock } = this.#host.connection;
    const { taskId, deadline, timeoutMs } = this.#assignment;
    const began = clock.now();
    const opened = await this.#payloads.open(this.#assignment);
    if ("outcome" in opened) {
      if (opened.outcome.type === "unusable")
        this.#host.logger.warn("A task's payload is lost.", { taskId, error: opened.outcome });
      return this.abort("WORKER_LOST", opened.outcome);
    }
    this.#given = opened.given;
    const wasSlow = clock.now() - began > SECOND && deadline === undefined;
    // This fails only where the run has been aborted, which gives it its outcome.
    if (wasSlow) await this.#progress.extend(clock.now() + timeoutMs).catch(() => {});
  }

  async #execute(): Promise<Ending> {
    const { taskId, queue, activity, attempt, run, readyAt, timeoutMs, progressTimeoutMs } = this.#assignment;
    const { connection, slots, handlers, gather } = this.#host;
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
    const handle = () =>
      runHandler(handlers.get(activity) ?? unknownActivity, this.#given.input, this.#surroundings(), this.#steps, {
        gather,
        restartPoint: this.#emitter.restartPoint,
      });
    const handled = answeringFor(handle, (error) => this.#leftUncaught(error)).then((verdict) => {
      settled = true;
      this.#enforceLimits();
      this.#end();
      return verdict;
    });
    const first = await Promise.race([imposed, handled]);
    const runMs = connection.clock.now() - startedAt;
    // Within a turn of the event loop, a handler that heeds its signal ends, and a promise that it forgot may reject.
    await connection.clock.sleep(0);
    const chosen = this.#uncaught ?? this.#imposed ?? (await this.#afterChunks(await this.#excuseIfStopping(first)));
    const verdict = { ...chosen, outcome: await this.#payloads.send(chosen.outcome) };
    this.#announce(started, verdict, runMs);

    if (!settled) return { outcome: verdict.outcome, vacated: this.#outlive(handled) };
    slots.give(this.#units);
    // A checkpoint that was not awaited must still land before the outcome makes its token stale.
    await this.#progress.finish();
    return { outcome: verdict.outcome };
  }

  #surroundings(): Surroundings {
    const { taskId, namespace, queue, activity, attempt, run } = this.#assignment;
    const { root = taskId, maxAttempts = Number.POSITIVE_INFINITY } = this.#assignment;
    const { headers = {}, tags = {}, affinity } = this.#assignment;
    const { sequence, index, scheduledTime, ended } = this.#assignment;
    const { lastProgress, resumeValue } = this.#given;
    return {
      ...{ taskId, root, namespace, queue, activity, attempt, maxAttempts, run, headers, tags, affinity },
      ...{ lastProgress, resumeValue, sequence, index, scheduledTime, ended },
      labels: { ...this.#host.labels },
      resources: structuredClone(this.#units),
      log: withFields(this.#host.logger, { taskId, root, queue, activity, attempt }),
      signal: this.#abort.signal,
      stopping: this.#host.stopping,
      children: (() =>
        readChildren(this.#host, this.#worker, this.#assignment, this.#abort.signal)) as Surroundings["children"],
      progress: (details) => safeToIgnore(this.#storeProgress(details)),
      emit: (value) => safeToIgnore(this.#emit(value)),
      extend: (duration) => safeToIgnore(this.#extend(duration)),
    };
  }

  /** The worker's own timer moves at once, so that a slow request cannot use up the time that was left. */
  async #extend(duration: Duration): Promise<void> {
    const { taskId, deadline } = this.#assignment;
    const ms = readExtension(duration);
    if (deadline !== undefined) {
      const message = "A call or a query cannot be extended, since its caller has set its deadline.";
      throw new TaskberthError("INVALID_STATE", message, { details: { taskId } });
    }
    this.#enforceLimits();
    const now = this.#host.connection.clock.now();
    const leftMs = (this.#limits.get("timeout")?.dueAt ?? now) - now;
    if (this.#phase === "running") this.#limit("timeout", Math.max(ms, leftMs));
    return this.#speaking(this.#progress.extend(now + ms));
  }

  async #storeProgress(details: unknown): Promise<void> {
    const { taskId } = this.#assignment;
    this.#enforceLimits();
    let value: unknown;
    try {
      value = packSmall(details, "progress").wire;
    } catch (error) {
      this.#host.logger.warn("A progress report was refused.", { taskId, error: String(error) });
      throw error;
    }
    return this.#speaking(this.#progress.store(value));
  }

  #emit(value: unknown): Promise<void> {
    this.#enforceLimits();
    return this.#speaking(this.#emitter.emit(value));
  }

  /** A handler's verdict stands only once all that it emitted has been stored. */
  async #afterChunks(verdict: Verdict): Promise<Verdict> {
    const isWhole = await this.#emitter.finish();
    const { refusal } = this.#emitter;
    if (refusal) return { outcome: unusable(refusal), thrown: refusal };
    return isWhole ? verdict : { outcome: handedBack(true) };
  }

  /** A handler that awaits its report cannot make another, so its silence counts afresh once the report is stored. */
  async #speaking(stored: Promise<void>): Promise<void> {
    const restart = () => {
      if (this.#phase === "running") this.#limit("progressTimeout", this.#assignment.progressTimeoutMs);
    };
    restart();
    await stored.finally(restart);
  }

  /** The process is about to end. The task fails its attempt, unless its run was already over or being stopped. */
  #leftUncaught(error: unknown): void {
    const { taskId, activity, attempt } = this.#assignment;
    const verdict = threw(error);
    const fields = { taskId, activity, attempt, error: describeThrown(error) };
    this.#host.logger.error("A handler's work threw where nothing catches it. Look for a missing await.", fields);
    if (this.#imposed || this.#host.stopping.aborted) return;
    this.#uncaught ??= verdict;
    this.abort("WORKER_STOPPING", verdict.outcome);
  }

  /**
   * A shutdown kills a handler's child processes and closes its connections, so a throw while the worker is stopping
   * uses no attempt. A call is not run again, so its caller is given the error, unless that is the stop itself.
   */
  async #excuseIfStopping(verdict: Verdict): Promise<Verdict> {
    const { outcome, thrown } = verdict;
    if (outcome.type !== "threw") return verdict;
    const { connection, stopping, logger } = this.#host;
    const { taskId, activity, attempt, deadline } = this.#assignment;
    // The signal that killed a child may be unread yet, and it takes two turns to be sure that Node has polled for it.
    await connection.clock.sleep(0);
    if (!stopping.aborted) return verdict;
    const heeded = thrown === stopping.reason || (thrown instanceof Error && thrown.cause === stopping.reason);
    if (heeded) return { outcome: handedBack(true), thrown };
    if (deadline !== undefined) return verdict;
    const fields = { taskId, activity, attempt, error: describeThrown(thrown) };
    logger.warn("A handler threw while the worker was stopping. Its task is handed back.", fields);
    return { outcome: handedBack(true), thrown };
  }

  #announce(started: StartedEvent, { outcome, thrown }: Verdict, runMs: number): void {
    const { taskId, activity, attempt } = started;
    const { type, ...details } = outcome;
    if (type === "threw" || type === "retried" || type === "unusable" || type === "timedOut") {
      this.#host.logger.warn(FAILURE_MESSAGES[type], { taskId, activity, attempt, error: details });
    }
    const error = outcome.type === "unusable" ? (thrown ?? new TaskberthError(outcome.code, outcome.message)) : thrown;
    this.#host.emit("outcome", { ...started, type: type === "handedBack" ? "aborted" : type, runMs, error });
  }

  /**
   * Keeps the slot for a handler that ignores its signal, until it settles or `replaceHungAfter` has passed. One that
   * holds units is never replaced, since it may still be using them.
   */
  async #outlive(handled: Promise<unknown>): Promise<void> {
    const { connection, slots } = this.#host;
    const holdsUnits = Object.keys(this.#units).length > 0;
    const replaceHungAfterMs = (holdsUnits ? undefined : this.#host.replaceHungAfterMs) ?? Number.POSITIVE_INFINITY;
    const { taskId, activity } = this.#assignment;
    const settlesWithin = (ms: number) => waitFor(connection.clock, handled, ms, connection.closed);
    const patienceMs = Math.min(HUNG_AFTER_MS, replaceHungAfterMs);
    if (!(await settlesWithin(patienceMs)) && !connection.closed.aborted) {
      const replaced = Number.isFinite(replaceHungAfterMs);
      const message =
        `The ${quote(activity)} handler of task ${quote(taskId)} is still running after its signal aborted. ` +
        `It keeps its slot${holdsUnits ? " and its units" : ""} ${replaced ? `for ${formatDuration(replaceHungAfterMs)} in all` : "until it ends"}.`;
      this.#host.trouble(new TaskberthError("HANDLER_HUNG", message, { details: { taskId, activity } }));
      await (replaced ? settlesWithin(replaceHungAfterMs - patienceMs) : handled);
    }
    slots.give(this.#units);
  }

  #limit(limit: Limit, ms: number | undefined): void {
    if (ms === undefined) return;
    const { clock } = this.#host.connection;
    this.#limits.get(limit)?.cancel();
    const cancel = after(clock, ms, () => {
      const isHeldUp = this.#progress.isSending || this.#emitter.isFull || this.#steps.isSending;
      if (limit !== "progressTimeout" || !isHeldUp) this.#timeOut(limit);
    });
    this.#limits.set(limit, { dueAt: clock.now() + ms, cancel });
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
