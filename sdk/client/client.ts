import type { Duration } from "../../shared/protocol/duration.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { fields, oneOf, taskId } from "../../shared/protocol/fields.ts";
import type { Role } from "../../shared/protocol/grants.ts";
import type { DeploymentStatus } from "../../shared/protocol/queues.ts";
import type { JobOptions } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import type { Activities, ActivityInput, HandlersOf, ResultOf } from "../activities/activities.ts";
import { middlewareList, throughLayers } from "../activities/middleware.ts";
import { Connection } from "../connection/connection.ts";
import { type ConnectionOptions, callback, connectionFields, readScope, type Scope } from "../connection/target.ts";
import { onAbort } from "../timing/abort.ts";
import { type CallLimits, limitFields, readLimits } from "./call-limits.ts";
import { type Groups, groupsOf } from "./groups.ts";
import { type Intake, intakeOf } from "./intake.ts";
import type { ClientMiddleware } from "./middleware.ts";
import {
  type Events,
  eventsOf,
  type Queues,
  queuesOf,
  type Tasks,
  tasksOf,
  type Workers,
  workersOf,
} from "./operator.ts";
import { type CallSettings, request } from "./request.ts";
import { type Schedules, schedulesOf } from "./schedules.ts";
import { type Sequences, sequencesOf } from "./sequences.ts";
import { givenUp, type Store, Submitter } from "./submitter.ts";
import { Task } from "./task.ts";
import { Results } from "./waiting/results.ts";

export interface ClientOptions extends ConnectionOptions {
  /** Wraps each new task of `submit`, `submitMany`, `call` and `query`. The first is the outermost. */
  middleware?: readonly ClientMiddleware[];
}

interface SubmitSettings extends JobOptions, Scope {
  queue: string;
  /** The same id with the same queue, activity and input gives the same task. Default: a random one. */
  id?: string;
  /** Text for the handler, up to 8 KiB in all. It follows the whole job, and is no part of its identity. */
  headers?: Record<string, string>;
  /** Start no sooner than this long from now. */
  delay?: Duration;
  /** Start no sooner than this time. */
  runAt?: Date | string;
  /** While a task with this key is unfinished, the submit gives that task, with `created: false`. */
  unique?: { key: string };
  /** Submits of one key become one task, which runs `window` after the last of them, with its input. */
  debounce?: {
    key: string;
    window: Duration;
    /** The task runs no later than this after the first submit, however many follow. */
    maxWait?: Duration;
  };
}

export type SubmitRequest<A = Activities> = SubmitSettings & ActivityInput<A>;
export type CallRequest<A = Activities> = CallSettings & ActivityInput<A>;
export type SubmitResult<Result = unknown> = { ok: true; task: Task<Result> } | { ok: false; error: TaskberthError };

const clientOptions = fields({ ...connectionFields, middleware: middlewareList<ClientMiddleware>() });
const submitManyOptions = fields({ onProgress: callback, ...limitFields });
const role = oneOf(["producer", "worker", "operator"]);

/**
 * Submits tasks, waits for their results, and operates a deployment. Make one and share it.
 *
 * @example
 * const client = new Client<typeof activities>();
 * const task = await client.submit({ queue: "render", activity: "resize", input: { width: 640 } });
 * console.log(await task.result());
 */
export class Client<A extends HandlersOf<A> = Activities> {
  readonly tasks: Tasks;
  readonly queues: Queues;
  readonly groups: Groups;
  readonly workers: Workers;
  readonly events: Events;
  readonly schedules: Schedules<A>;
  readonly sequences: Sequences<A>;
  readonly intake: Intake;
  readonly #connection: Connection;
  readonly #submitter: Submitter;
  readonly #results: Results;
  readonly #middleware: ClientMiddleware[];

  constructor(options: ClientOptions = {}) {
    this.#middleware = validate(clientOptions, options, "client options").middleware;
    this.#connection = new Connection(options);
    this.#submitter = new Submitter(this.#connection);
    this.#results = new Results(this.#connection);
    this.tasks = tasksOf(this.#connection);
    this.queues = queuesOf(this.#connection);
    this.groups = groupsOf(this.#connection);
    this.workers = workersOf(this.#connection);
    this.events = eventsOf(this.#connection);
    this.schedules = schedulesOf(this.#connection, this.#results);
    this.sequences = sequencesOf(this.#connection);
    this.intake = intakeOf(this.#connection, this.#results);
  }

  /** Resolves once the task is stored. Submits made at the same moment share a request. */
  async submit<Name extends keyof A & string>(
    request: SubmitRequest<A> & { activity: Name },
    options?: CallLimits,
  ): Promise<Task<ResultOf<A[Name]>>> {
    return this.#connection.limited(readLimits(options), (signal) =>
      this.#create<ResultOf<A[Name]>>("submit", request, (final) => this.#submitter.one(final, signal), signal),
    );
  }

  /** Submits any number of tasks in order, and answers for each. One that is refused does not stop the others. */
  async submitMany<Name extends keyof A & string>(
    requests: Iterable<SubmitRequest<A> & { activity: Name }>,
    options: { onProgress?: (progress: { done: number; total: number }) => void } & CallLimits = {},
  ): Promise<SubmitResult<ResultOf<A[Name]>>[]> {
    const limits = validate(submitManyOptions, options, "options");
    if (typeof requests !== "object" || typeof requests?.[Symbol.iterator] !== "function") {
      throw new TaskberthError("INVALID_REQUEST", `submitMany takes a list of tasks; got ${quote(requests)}.`);
    }
    const all = [...requests];
    const onProgress = (done: number) => options.onProgress?.({ done, total: all.length });
    const answers = await this.#connection.limited(limits, (signal) => {
      const submit = (request: unknown, store: Store) =>
        this.#create<ResultOf<A[Name]>>("submit", request, store, signal);
      return this.#submitter.many(all, submit, { signal, onProgress });
    });
    return answers.map((answer) =>
      answer.status === "fulfilled" ? { ok: true, task: answer.value } : { ok: false, error: refusal(answer.reason) },
    );
  }

  /** The handle of a task whose id you know. Nothing is read until you use it. */
  task<Result = unknown>(id: string, options?: Scope): Task<Result> {
    const { namespace = this.#connection.namespace } = readScope(options);
    return new Task(this.#connection, this.#results, {
      id: validate(taskId, id, "task id"),
      namespace,
      created: false,
    });
  }

  /** Runs an activity ahead of the backlog and gives its answer. It is not retried, and never starts after its timeout. */
  call<Name extends keyof A & string>(
    call: CallRequest<A> & { activity: Name },
    options?: CallLimits,
  ): Promise<ResultOf<A[Name]>> {
    return this.#ask("call", call, options) as Promise<ResultOf<A[Name]>>;
  }

  /** A `call` for reading a worker's state: it also passes its queue's limits and a pause. */
  query<Name extends keyof A & string>(
    query: CallRequest<A> & { activity: Name },
    options?: CallLimits,
  ): Promise<ResultOf<A[Name]>> {
    return this.#ask("query", query, options) as Promise<ResultOf<A[Name]>>;
  }

  /** Whether the deployment accepts tasks, and when its sweep last ran. */
  async status(options?: CallLimits): Promise<DeploymentStatus> {
    return this.#connection.operator("status", {}, readLimits(options));
  }

  /** Makes the whole deployment refuse new tasks with NOT_ACCEPTING. Accepted work goes on. */
  async drain(options?: CallLimits): Promise<void> {
    await this.#connection.operator("drain", { draining: true }, readLimits(options));
  }

  async undrain(options?: CallLimits): Promise<void> {
    await this.#connection.operator("drain", { draining: false }, readLimits(options));
  }

  /** Proves that these credentials may act in the role, and that the role's function can read the table. */
  async ping(as: Role = "producer", options?: CallLimits): Promise<void> {
    await this.#connection.ping(validate(role, as, "role"), readLimits(options));
  }

  /** Closes the sockets. Calls and waits still under way fail with INVALID_STATE; their tasks are left alone. */
  async close(): Promise<void> {
    this.#connection.close();
  }

  /** Takes a new task through the middleware to `store`. */
  async #create<Result>(
    kind: "submit" | "call" | "query",
    written: unknown,
    store: Store,
    signal?: AbortSignal,
  ): Promise<Task<Result>> {
    const layers = this.#middleware.map(
      (layer) => (request: SubmitRequest, next: (request: SubmitRequest) => Promise<Task>) =>
        layer(request, next, { kind }),
    );
    let storing = 0;
    const core = async (request: SubmitRequest) => {
      storing++;
      return new Task(this.#connection, this.#results, await store(request).finally(() => storing--));
    };
    const task = await new Promise((resolve, reject) => {
      const through = Promise.resolve(throughLayers(layers, written as SubmitRequest, core));
      // A store that is under way gives up by itself, with an error that names its task.
      const stopListening = onAbort(layers.length > 0 ? signal : undefined, () => {
        if (storing === 0) reject(kind === "submit" ? givenUp(signal?.reason) : signal?.reason);
      });
      through.then(resolve, reject).finally(stopListening);
    });
    if (task instanceof Task) return task as Task<Result>;
    const message = `A client middleware gave ${quote(task)} in place of a task. Write "return next(request)".`;
    throw new TaskberthError("INVALID_REQUEST", message);
  }

  async #ask(kind: "call" | "query", written: unknown, options?: CallLimits): Promise<unknown> {
    return this.#connection.limited(readLimits(options), async (signal) => {
      const answers = new Map<string, Promise<unknown>>();
      const task = await this.#create(
        kind,
        written,
        async (final) => {
          const { id, namespace, answer } = await request(this.#connection, this.#results, kind, final, signal);
          answers.set(id, answer);
          return { id, namespace, created: true };
        },
        signal,
      );
      // Middleware may answer with a task of its own finding.
      return answers.get(task.id) ?? task.result({ signal });
    });
  }
}

/** Anything but an error of ours was thrown by middleware. */
function refusal(cause: unknown): TaskberthError {
  if (cause instanceof TaskberthError) return cause;
  return new TaskberthError("INVALID_REQUEST", `A client middleware threw ${String(cause)}.`, { cause });
}
