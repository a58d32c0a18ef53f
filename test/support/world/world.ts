import { HANDLERS } from "../../../functions/index.ts";
import { INTERNALS } from "../../../sdk/connection/internals.ts";
import { Client, Worker } from "../../../sdk/index.ts";
import { isoTime } from "../../../shared/protocol/clock.ts";
import { type Duration, formatDuration, parseDuration } from "../../../shared/protocol/duration.ts";
import type { Actor, Policy } from "./actor.ts";
import { Deployment, type DeploymentOptions } from "./deployment.ts";
import type { Interceptor } from "./network.ts";
import type { LogEntry } from "./output.ts";
import { holdToSchemas } from "./schemas.ts";

export interface WorldOptions extends Partial<DeploymentOptions> {
  /** How long a test may wait, beyond its own `sleep` and `until`, before it counts as stuck. Default 2 hours. */
  patience?: Duration;
}

type ClientOptions = { role?: "producer" | "operator"; namespace?: string; policy?: Policy };
type WorkerOptions = ConstructorParameters<typeof Worker>[0] & { policy?: Policy };

/** A real Worker, whose process can be killed, frozen and thawed. */
export type WorldWorker = Worker & { actor: Actor; options: WorkerOptions; stopped: boolean } & Pick<
    Actor,
    "kill" | "freeze" | "thaw"
  >;

/** One call of an activity's handler. */
export interface Run {
  worker: WorldWorker;
  taskId: string;
  activity: string;
  input: unknown;
  attempt: number;
  run: number;
  /** The units that it was given. */
  resources: Record<string, readonly number[]>;
  startedAt: number;
  /** Stays unset where the worker died first. */
  endedAt?: number;
}

/** A test that makes more calls than this is running away. */
const MAX_CALLS = 2_000_000;

export function milliseconds(duration: Duration): number {
  const ms = typeof duration === "number" ? duration : parseDuration(duration);
  if (ms === undefined) throw new Error(`${duration} is no duration.`);
  return ms;
}

/** A deployment with its callers and workers, in one process and on virtual time. */
export class World extends Deployment {
  readonly workers: WorldWorker[] = [];
  /** In the order of their starts. */
  readonly runs: Run[] = [];
  /** Told of every run as it starts. */
  readonly runWatchers = new Set<(run: Run) => void>();
  /** What workers and their handlers logged. */
  readonly workerLogs: LogEntry[] = [];
  readonly #patienceMs: number;
  #expectedUntil: number;
  #failure: Error | undefined;

  constructor({ patience = "2h", handlers = HANDLERS, ...options }: WorldOptions = {}) {
    super({ ...options, handlers });
    this.#patienceMs = milliseconds(patience);
    this.#expectedUntil = this.now;
    holdToSchemas(this, (error) => this.fail(error));
  }

  /** Every attempt at an AWS call, in the order sent. */
  get calls() {
    return this.network.calls;
  }

  get invocations() {
    return this.functions.invocations;
  }

  /** What arrived on the bus. */
  get events() {
    return this.bus.events;
  }

  /** What the functions logged. */
  get logs() {
    return this.output.logs;
  }

  get metrics() {
    return this.output.metrics;
  }

  /** A real Client. Its `role` only labels its calls. */
  client({ role = "operator", policy, ...options }: ClientOptions = {}): Client {
    return new Client({ ...options, [INTERNALS]: this.internals(this.spawn(role, policy)) });
  }

  /** A worker that has started. */
  async worker(options: WorkerOptions): Promise<WorldWorker> {
    const worker = this.newWorker(options);
    await worker.start();
    return worker;
  }

  /** A worker that has not been started. */
  newWorker({ policy, ...options }: WorkerOptions): WorldWorker {
    const actor = this.spawn("worker", policy);
    const log = (level: LogEntry["level"]) => (message: string, fields?: object) => {
      this.workerLogs.push({ ...fields, at: this.now, actor: actor.name, level, message });
    };
    const recorded = Object.entries(options.activities).map(([activity, handler]) => [
      activity,
      async (input, ctx) => {
        const run: Run = {
          worker,
          taskId: ctx.taskId,
          activity,
          input,
          attempt: ctx.attempt,
          run: ctx.run,
          resources: ctx.resources,
          startedAt: this.now,
        };
        this.runs.push(run);
        for (const watch of this.runWatchers) watch(run);
        try {
          return await handler.call(options.activities, input, ctx);
        } finally {
          if (actor.state !== "running") await new Promise<void>((resolve) => actor.step(resolve));
          run.endedAt = this.now;
        }
      },
    ]);
    const real = new Worker({
      logger: { debug: log("DEBUG"), info: log("INFO"), warn: log("WARN"), error: log("ERROR") },
      ...options,
      activities: Object.fromEntries(recorded),
      [INTERNALS]: this.internals(actor),
    });
    const worker: WorldWorker = Object.assign(real, {
      actor,
      options,
      stopped: false,
      stop(stopOptions) {
        const stopping = Worker.prototype.stop.call(real, stopOptions);
        worker.stopped = true;
        return stopping;
      },
      kill: () => actor.kill(),
      freeze: () => actor.freeze(),
      thaw: () => actor.thaw(),
    });
    this.workers.push(worker);
    return worker;
  }

  /** What the SDK takes from outside, for one process. */
  internals(actor: Actor) {
    const { clock, random } = actor;
    const http = this.bucket.httpOf(actor, this.network);
    return { clock, random, http, lambda: this.awsClient("lambda", actor), sqs: this.awsClient("sqs", actor) };
  }

  /** Lets the world run. For handlers too: like `Clock.sleep`, it ends early and quietly when `signal` aborts. */
  sleep(duration: Duration, signal?: AbortSignal): Promise<void> {
    const ms = milliseconds(duration);
    this.#expectedUntil = Math.max(this.#expectedUntil, this.now + ms);
    return new Promise((resolve) => {
      if (signal?.aborted) return resolve();
      this.timeline.after(ms, resolve);
      signal?.addEventListener("abort", () => resolve(), { once: true });
    });
  }

  /** Moves every clock forward at no cost, as if the whole world had been suspended: what fell due happens late. */
  async skip(duration: Duration): Promise<void> {
    this.timeline.now += milliseconds(duration);
    await this.sleep(0);
  }

  /** Gives the first truthy value of `condition`. It looks every 10 ms at first, then at 5% of the time waited. */
  async until<T>(condition: () => T | Promise<T>, { within = "10m" }: { within?: Duration } = {}) {
    const began = this.now;
    const limit = milliseconds(within);
    for (;;) {
      const value = await condition();
      if (value) return value;
      const waited = this.now - began;
      if (waited >= limit) throw new Error(`Still not true after ${formatDuration(limit)}: ${condition}`);
      await this.sleep(Math.min(Math.max(10, waited / 20), limit - waited));
    }
  }

  /** Stops time while `work` does something real, such as reading a file. */
  outside<T>(work: () => Promise<T>): Promise<T> {
    return this.timeline.hold(work);
  }

  /** Shows every call to `interceptor`, until the function that it returns is called. */
  intercept(interceptor: Interceptor): () => void {
    this.network.interceptors.add(interceptor);
    return () => void this.network.interceptors.delete(interceptor);
  }

  /** Ends the test with `error`, from anywhere. */
  fail(error: Error): void {
    this.#failure ??= error;
  }

  /** Calls, logs and runs in the order of time, one to a line. */
  trace(): string[] {
    const time = (at: number) => isoTime(at).slice(11, 23);
    const logs = [...this.logs, ...this.workerLogs].map(({ at, actor, level, message, timestamp: _, ...fields }) => ({
      at,
      text: `${time(at)} ${actor} ${level} ${message} ${JSON.stringify(fields).slice(0, 300)}`,
    }));
    const runs = this.runs.map(({ startedAt: at, worker, activity, taskId, run }) => ({
      at,
      text: `${time(at)} ${worker.actor.name} STARTS ${activity} ${taskId} run ${run}`,
    }));
    const calls = this.calls.map((call) => ({ at: call.arrivedAt ?? call.sentAt, text: String(call) }));
    return [...calls, ...logs, ...runs].sort((a, b) => a.at - b.at).map(({ text }) => text);
  }

  /** Runs `body`, moving time whenever everything is blocked. When it ends, the world stands still. */
  async run<T>(body: (world: this) => Promise<T>): Promise<T> {
    const guard = () => {
      if (this.#failure) throw this.#failure;
      if (this.calls.length > MAX_CALLS) throw new Error(`The world has made ${MAX_CALLS} calls.`);
      if (this.now <= this.#expectedUntil + this.#patienceMs) return;
      const waited = formatDuration(this.#patienceMs);
      throw new Error(
        `The test is stuck: it has waited ${waited} of virtual time. If it means to, raise \`patience\`.`,
      );
    };
    const value = await this.timeline.run(async () => body(this), guard);
    if (this.#failure) throw this.#failure;
    return value;
  }
}

/** Runs `body` in a new world. With TRACE set in the environment, prints all that happened. */
export async function simulate<T>(options: WorldOptions, body: (world: World) => Promise<T>): Promise<T> {
  const world = new World(options);
  try {
    return await world.run(body);
  } finally {
    if (process.env.TRACE) console.log(world.trace().join("\n"));
  }
}
