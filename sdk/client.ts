import type { Duration } from "../shared/protocol/duration.ts";
import { TaskberthError } from "../shared/protocol/errors.ts";
import { fields, oneOf, taskId } from "../shared/protocol/fields.ts";
import type { DeploymentStatus } from "../shared/protocol/queues.ts";
import type { TaskOptions } from "../shared/protocol/tasks.ts";
import { quote } from "../shared/protocol/text.ts";
import { validate } from "../shared/protocol/validate.ts";
import type { Activities, ActivityInput, HandlersOf, ResultOf } from "./activities.ts";
import {
  type Events,
  eventsOf,
  type Queues,
  queuesOf,
  type Tasks,
  tasksOf,
  type Workers,
  workersOf,
} from "./client/operator.ts";
import { type CallSettings, request } from "./client/request.ts";
import { Results } from "./client/results.ts";
import { Submitter } from "./client/submitter.ts";
import { Task } from "./client/task.ts";
import { Connection, type Role } from "./connection.ts";
import { type Intake, intakeOf } from "./intake.ts";
import { type Schedules, schedulesOf } from "./schedules.ts";
import { type Sequences, sequencesOf } from "./sequences.ts";
import { type ConnectionOptions, callback, connectionFields, readScope, type Scope } from "./target.ts";

export type ClientOptions = ConnectionOptions;

interface SubmitSettings extends TaskOptions, Scope {
  queue: string;
  /** The same id with the same queue, activity and input gives the same task. Default: a random one. */
  id?: string;
  /** Start no sooner than this long from now. */
  delay?: Duration;
  /** Start no sooner than this time. */
  runAt?: Date | string;
}

export type SubmitRequest<A = Activities> = SubmitSettings & ActivityInput<A>;
export type CallRequest<A = Activities> = CallSettings & ActivityInput<A>;
export type SubmitResult<Result = unknown> = { ok: true; task: Task<Result> } | { ok: false; error: TaskberthError };

const clientOptions = fields(connectionFields);
const submitManyOptions = fields({ onProgress: callback });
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
  readonly workers: Workers;
  readonly events: Events;
  readonly schedules: Schedules<A>;
  readonly sequences: Sequences<A>;
  readonly intake: Intake;
  readonly #connection: Connection;
  readonly #submitter: Submitter;
  readonly #results: Results;

  constructor(options: ClientOptions = {}) {
    validate(clientOptions, options, "client options");
    this.#connection = new Connection(options);
    this.#submitter = new Submitter(this.#connection);
    this.#results = new Results(this.#connection);
    this.tasks = tasksOf(this.#connection);
    this.queues = queuesOf(this.#connection);
    this.workers = workersOf(this.#connection);
    this.events = eventsOf(this.#connection);
    this.schedules = schedulesOf(this.#connection, this.#results);
    this.sequences = sequencesOf(this.#connection);
    this.intake = intakeOf(this.#connection, this.#results);
  }

  /** Resolves once the task is stored. Submits made at the same moment share a request. */
  async submit<Name extends keyof A & string>(
    request: SubmitRequest<A> & { activity: Name },
  ): Promise<Task<ResultOf<A[Name]>>> {
    const answer = await this.#submitter.one(request);
    if (answer instanceof TaskberthError) throw answer;
    return new Task(this.#connection, this.#results, answer);
  }

  /** Submits any number of tasks in order, and answers for each. One that is refused does not stop the others. */
  async submitMany<Name extends keyof A & string>(
    requests: Iterable<SubmitRequest<A> & { activity: Name }>,
    options: { onProgress?: (progress: { done: number; total: number }) => void } = {},
  ): Promise<SubmitResult<ResultOf<A[Name]>>[]> {
    validate(submitManyOptions, options, "options");
    if (typeof requests !== "object" || typeof requests?.[Symbol.iterator] !== "function") {
      throw new TaskberthError("INVALID_REQUEST", `submitMany takes a list of tasks; got ${quote(requests)}.`);
    }
    const all = [...requests];
    const answers = await this.#submitter.many(all, (done) => options.onProgress?.({ done, total: all.length }));
    return answers.map((answer) =>
      answer instanceof TaskberthError
        ? { ok: false, error: answer }
        : { ok: true, task: new Task(this.#connection, this.#results, answer) },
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
  call<Name extends keyof A & string>(call: CallRequest<A> & { activity: Name }): Promise<ResultOf<A[Name]>> {
    return request(this.#connection, this.#results, "call", call) as Promise<ResultOf<A[Name]>>;
  }

  /** A `call` for reading a worker's state: it also passes a rate limit and a pause. */
  query<Name extends keyof A & string>(query: CallRequest<A> & { activity: Name }): Promise<ResultOf<A[Name]>> {
    return request(this.#connection, this.#results, "query", query) as Promise<ResultOf<A[Name]>>;
  }

  /** Whether the deployment accepts tasks, and when its sweep last ran. */
  status(): Promise<DeploymentStatus> {
    return this.#connection.operator("status", {});
  }

  /** Makes the whole deployment refuse new tasks with NOT_ACCEPTING. Accepted work goes on. */
  async drain(): Promise<void> {
    await this.#connection.operator("drain", { draining: true });
  }

  async undrain(): Promise<void> {
    await this.#connection.operator("drain", { draining: false });
  }

  /** Proves that these credentials may act in the role, and that the role's function can read the table. */
  async ping(as: Role = "producer"): Promise<void> {
    await this.#connection.ping(validate(role, as, "role"));
  }

  /** Closes the sockets. Calls and waits still under way fail with INVALID_STATE; their tasks are left alone. */
  async close(): Promise<void> {
    this.#connection.close();
  }
}
