import { EventEmitter, setMaxListeners } from "node:events";
import { formatDuration } from "../../shared/protocol/duration.ts";
import { asTaskberthError, TaskberthError } from "../../shared/protocol/errors.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { Activities, HandlersOf } from "../activities/activities.ts";
import { Connection } from "../connection/connection.ts";
import { INTERNALS } from "../connection/internals.ts";
import { Bucket } from "../payloads/bucket.ts";
import { whenAborted } from "../timing/abort.ts";
import { detached } from "../timing/detached.ts";
import { after, backoffAfter, waitFor } from "../timing/timing.ts";
import { gathering } from "./batches/gathering.ts";
import { beforeCrash } from "./crashes.ts";
import type { WorkerEvents } from "./events.ts";
import type { Health, HealthProblem } from "./health.ts";
import type { Host } from "./host.ts";
import {
  type RunOptions,
  readGrace,
  readRunOptions,
  readWorkerOptions,
  type StopOptions,
  type WorkerOptions,
} from "./options.ts";
import { Registration } from "./registration.ts";
import { processProtection } from "./scale-in-protection.ts";
import { Slots } from "./slots.ts";
import { Standby } from "./standby.ts";
import { onStopSignal } from "./stop-signals.ts";
import { describeThrown } from "./thrown.ts";
import { Workload } from "./workload.ts";

/** How long an id is offered for: no longer than the quickest expiry, which is two of the shortest lease. */
const ID_LIFE_MS = 4 * SECOND;
/** How long stopping waits for any one answer from the control plane. */
const PARTING_CALL_MS = 5 * SECOND;

/**
 * Runs the tasks of its queues. Once started it rides out outages, reporting them as `error` events, until stopped.
 *
 * @example
 * await new Worker({ queues: ["render"], activities: { resize } }).run();
 */
export class Worker<A extends HandlersOf<A> = Activities> extends EventEmitter<WorkerEvents> {
  readonly #host: Host;
  readonly #profile: ReturnType<typeof readWorkerOptions>["profile"];
  /** False in a simulation, where many workers share a process that is not theirs. */
  readonly #ownsProcess: boolean;
  readonly #stopping = new AbortController();
  readonly #graceOver = new AbortController();
  #registration?: Registration;
  /** The registering that is under way, or was last. */
  #registering?: Promise<unknown>;
  #started?: Promise<void>;
  #stopped?: Promise<void>;
  #forgetCrashes?: () => void;
  #crashing = false;

  constructor(options: WorkerOptions<A>) {
    super({ captureRejections: true });
    const { profile, ...settings } = readWorkerOptions(options);
    this.#profile = profile;
    this.#ownsProcess = !(INTERNALS in options);
    setMaxListeners(0, this.#stopping.signal);
    const connection = new Connection(options);
    const trouble = (error: TaskberthError) => {
      settings.logger.error(error.message, { code: error.code, worker: this.id });
      this.#emit("error", error);
    };
    this.#host = {
      ...settings,
      connection,
      bucket: new Bucket(connection, "worker"),
      workload: new Workload(connection.clock, trouble, this.#ownsProcess ? processProtection() : undefined),
      gather: gathering({ ...settings, clock: connection.clock, stopping: this.#stopping.signal }, profile.concurrency),
      labels: profile.labels,
      slots: new Slots(profile.concurrency),
      stopping: this.#stopping.signal,
      emit: (name, ...event) => this.#emit(name, event[0]),
      trouble,
    };
  }

  /** The id that operators see. It is undefined before `start`, and changes if the worker is expired. */
  get id(): string | undefined {
    return this.#registration?.id;
  }

  /** Whether the worker is registered and can be reached with tasks, from what it last saw. It makes no request. */
  health(): Health {
    const problems = this.#problems();
    return { ok: problems.length === 0, problems };
  }

  /**
   * Resolves once the worker is registered and polling. It waits out an outage, but throws where waiting would not
   * help: no credentials, no permission, or no such deployment.
   */
  async start(): Promise<void> {
    if (this.#stopped) throw new TaskberthError("INVALID_STATE", "This worker has been stopped. Make a new one.");
    this.#started ??= detached(() => this.#start());
    return this.#started;
  }

  /**
   * Takes no new work, fires `ctx.stopping`, and lets handlers finish within `grace`. The rest are aborted and handed
   * back with no attempt used. A second call can shorten the grace.
   */
  async stop(options: StopOptions = {}): Promise<void> {
    const cancel = after(this.#host.connection.clock, readGrace(options), () => this.#graceOver.abort());
    // Handlers hear of it a microtask later, so that one which calls `stop` in turn finds it under way.
    this.#stopped ??= Promise.resolve().then(() => this.#stop());
    await this.#stopped.finally(cancel);
  }

  /**
   * Starts, and resolves once SIGINT, SIGTERM, `stop` or `exitWhenIdle` has stopped the worker. A second signal ends the
   * grace.
   */
  async run(options: RunOptions = {}): Promise<void> {
    const { grace, exitWhenIdle } = readRunOptions(options);
    const stopListening = onStopSignal(() => void this.stop({ grace: this.#stopped ? 0 : grace }));
    try {
      await this.start().catch((error: unknown) => {
        if (error !== this.#stopping.signal.reason) throw error;
      });
      if (exitWhenIdle !== undefined) this.#stopWhenIdle(exitWhenIdle, grace);
      await whenAborted(this.#stopping.signal);
      await this.#stopped;
      // The process is about to end with its error, and the caller must not exit as if all were well.
      if (this.#crashing) await new Promise(() => {});
    } finally {
      stopListening();
    }
  }

  /** Node calls this when an async listener rejects. */
  override [EventEmitter.captureRejectionSymbol](error: unknown, name: unknown, ..._event: unknown[]): void {
    this.#listenerFailed(name, error);
  }

  #problems(): HealthProblem[] {
    if (this.#stopped) return [{ code: "WORKER_STOPPING", message: "The worker is stopping, or has stopped." }];
    if (this.#registration && !this.#registration.isOver) return this.#registration.problems();
    return [{ code: "NOT_REGISTERED", message: "The worker is not registered with the control plane." }];
  }

  #stopWhenIdle(idleMs: number, grace: number): void {
    if (this.#stopped) return;
    this.#host.workload.whenIdleFor(idleMs, () => {
      if (this.#stopped) return;
      this.#host.logger.info(`The worker has had no task for ${formatDuration(idleMs)}, and is stopping.`);
      void this.stop({ grace });
    });
  }

  #stopForCrash(): Promise<void> {
    this.#crashing = true;
    this.#host.logger.error("An uncaught error is ending the process. The worker is handing its tasks back first.");
    return this.stop({ grace: 0 });
  }

  async #start(): Promise<void> {
    const host = this.#host;
    if (this.#ownsProcess) {
      this.#forgetCrashes ??= beforeCrash(() => this.#stopForCrash());
      host.standby ??= new Standby(host.connection, {
        answered: (id, answer) => (id === this.id ? this.#registration?.obey(answer) : undefined),
        trouble: host.trouble,
      });
    }
    try {
      await this.#join();
    } catch (error) {
      this.#started = undefined;
      throw error;
    }
    void this.#rejoinWhenExpired();
  }

  async #rejoinWhenExpired(): Promise<void> {
    const { stopping, trouble } = this.#host;
    for (await this.#registration?.closed; !stopping.aborted; await this.#registration?.closed) {
      const message = "The control plane expired this worker, and its tasks went to others. It is registering afresh.";
      trouble(new TaskberthError("WORKER_LOST", message, { retryable: true }));
      // Only stopping ends a second attempt to join.
      await this.#join().catch(() => {});
    }
  }

  async #join(): Promise<void> {
    const registering = this.#register();
    this.#registering = registering;
    const registration = await registering;
    await this.#host.standby?.shareCredentials();
    this.#host.stopping.throwIfAborted();
    const opened = registration.open();
    this.#emit("registered", { id: registration.id });
    await opened;
  }

  async #register(): Promise<Registration> {
    const { connection, stopping, workload, trouble } = this.#host;
    const fleet = workload.protection?.fleet;
    const previous = this.#registration;
    let worker = randomId(connection.random);
    let idMadeAt = connection.clock.now();
    for (let failures = 0; !stopping.aborted; ) {
      try {
        const sentAt = connection.clock.now();
        const args = { worker, ...this.#profile, fleet, cordoned: previous?.cordoned || undefined };
        const registered = await connection.worker("register", { ...args, payloads: "packed" }, { attempts: 1 });
        this.#registration = new Registration(this.#host, worker, registered, sentAt);
        return this.#registration;
      } catch (cause) {
        if (stopping.aborted) break;
        const error = asTaskberthError(cause);
        // An unanswered registration may have been made and expired, and its id is then spent.
        const spent = error.code === "INVALID_STATE" || connection.clock.now() - idMadeAt > ID_LIFE_MS;
        if (spent) [worker, idMadeAt] = [randomId(connection.random), connection.clock.now()];
        if (!previous && !error.retryable && error.code !== "INVALID_STATE") throw error;
        trouble(error);
        await connection.clock.sleep(backoffAfter(error, ++failures, connection.random, 5 * SECOND), stopping);
      }
    }
    throw stopping.reason;
  }

  async #stop(): Promise<void> {
    const { connection, standby, workload, trouble } = this.#host;
    this.#stopping.abort(new TaskberthError("WORKER_STOPPING", "The worker is stopping."));
    if (this.#registering) await waitFor(connection.clock, this.#registering, PARTING_CALL_MS);
    if (this.#registration) {
      await this.#registration.leave(whenAborted(this.#graceOver.signal));
      await connection
        .worker("deregister", { worker: this.#registration.id }, { attempts: 3, timeoutMs: PARTING_CALL_MS })
        .catch((error: unknown) => trouble(asTaskberthError(error)));
    }
    connection.close();
    await workload.close();
    await standby?.close();
    this.#forgetCrashes?.();
  }

  /** A listener that throws must not stop the worker, nor may an `error` that nobody listens for. */
  #emit(name: keyof WorkerEvents, event: unknown): void {
    if (this.listenerCount(name) === 0) return;
    try {
      (this as EventEmitter).emit(name, event);
    } catch (error) {
      this.#listenerFailed(name, error);
    }
  }

  #listenerFailed(name: unknown, error: unknown): void {
    this.#host.logger.error(`A listener for "${String(name)}" threw.`, { error: describeThrown(error) });
  }
}
