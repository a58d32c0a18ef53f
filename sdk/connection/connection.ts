import { setMaxListeners } from "node:events";
import type { Agent } from "node:http";
import { InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
import { SQSClient } from "@aws-sdk/client-sqs";
import { operatorApi, producerApi, workerApi } from "../../shared/protocol/api.ts";
import { type Clock, type Random, steadyClock } from "../../shared/protocol/clock.ts";
import { formatDuration } from "../../shared/protocol/duration.ts";
import { reviveError, TaskberthError } from "../../shared/protocol/errors.ts";
import { grantFor, ROLES, type Role } from "../../shared/protocol/grants.ts";
import { systemRandom } from "../../shared/protocol/ids.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { functionName } from "../../shared/protocol/names.ts";
import { objectApi } from "../../shared/protocol/objects.ts";
import {
  type Answer,
  type ArgsOf,
  DEFAULT_NAMESPACE,
  type Operation,
  type ValueOf,
} from "../../shared/protocol/operation.ts";
import type { Page } from "../../shared/protocol/tasks.ts";
import { quote, trim } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { WIRE_VERSION } from "../../shared/protocol/versions.ts";
import { Bucket } from "../payloads/bucket.ts";
import { type Http, httpBy } from "../payloads/http.ts";
import { AS_TEXT, AS_VALUES, type Reader } from "../payloads/unpack.ts";
import { onAbort } from "../timing/abort.ts";
import { afterFairChance, backoffAfter, within } from "../timing/timing.ts";
import { type Attempted, explainAwsFailure } from "./aws-failure.ts";
import { AS_WRITTEN, INTERNALS, type Internals, type WithInternals } from "./internals.ts";
import { requestHandler } from "./request-handler.js";
import { type Errand, type Route, Routes } from "./routes.ts";
import { awsSettings, type ConnectionOptions, resolveProxy, resolveTarget, type Target } from "./target.ts";

const ATTEMPTS = 6;
/** A little over the functions' own timeout. */
const REQUEST_TIMEOUT_MS = 35 * SECOND;

export interface CallOptions {
  /** Default: the connection's. */
  namespace?: string;
  /** Ends the call, which then throws the signal's reason. */
  signal?: AbortSignal;
  /** Of the whole call, in milliseconds. */
  timeout?: number;
  attempts?: number;
  /** Of each attempt. */
  timeoutMs?: number;
}

type Producer = typeof producerApi;
type Worker = typeof workerApi;
type Operator = typeof operatorApi;
type Objects = typeof objectApi;
type Listing = { [Op in keyof Operator]: ValueOf<Operator[Op]> extends Page<unknown> ? Op : never }[keyof Operator];
type ItemOf<Op extends Listing> = ValueOf<Operator[Op]> extends Page<infer Item> ? Item : never;

/** Whether to send a request again at once. A drain lasts too long for that. */
export const isTransient = (error: { code: string; retryable: boolean }): boolean =>
  error.retryable && error.code !== "NOT_ACCEPTING";

/**
 * Calls a deployment's functions. Arguments are checked and serialized before a call first yields; payloads within
 * them are the caller's to pack, and those in answers to unpack. Every failure is a TaskberthError, or the reason
 * of the caller's signal.
 */
export class Connection {
  readonly target: Target;
  readonly proxy: string | undefined;
  readonly namespace: string;
  readonly clock: Clock;
  readonly random: Random;
  readonly lambda: LambdaClient;
  readonly http: Http;
  /** Where a client's large payloads go. A worker reaches the bucket in its own role. */
  readonly bucket = new Bucket(this, "producer");
  readonly reader: Reader;
  readonly settings: ReturnType<typeof awsSettings>;
  readonly #internals?: Internals;
  readonly #routes: Routes;
  readonly #closing = new AbortController();
  readonly #s3Agent?: Agent;
  #sqs?: SQSClient;
  /** Why the last AWS call failed, if it did. It explains a call whose time runs out between two attempts. */
  #lastFailure?: TaskberthError;

  constructor(options: ConnectionOptions & WithInternals = {}) {
    this.#internals = options[INTERNALS];
    this.reader = options[AS_WRITTEN] ? AS_TEXT : AS_VALUES;
    this.target = resolveTarget(options, this.#internals && {});
    this.proxy = resolveProxy(options, this.#internals && {});
    this.namespace = options.namespace ?? DEFAULT_NAMESPACE;
    this.#routes = new Routes(this.target.deployment);
    this.clock = this.#internals?.clock ?? steadyClock;
    this.random = this.#internals?.random ?? systemRandom;
    this.settings = awsSettings(this.target, options);
    this.lambda = this.#internals?.lambda ?? withoutVersionNotice(() => new LambdaClient(this.clientSettings()));
    this.#s3Agent = this.#internals ? undefined : requestHandler(this.proxy, this.closed).httpsAgent;
    this.http = this.#internals?.http ?? httpBy(this.#s3Agent);
    setMaxListeners(0, this.#closing.signal);
  }

  /** Has its own sockets, so long polls never hold up an invoke. */
  get sqs(): SQSClient {
    this.#sqs ??= this.#internals?.sqs ?? new SQSClient({ ...this.clientSettings(), useQueueUrlAsEndpoint: false });
    return this.#sqs;
  }

  /** Aborts at `close`. */
  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  producer<Op extends keyof Producer>(op: Op, args: ArgsOf<Producer[Op]>, options?: CallOptions) {
    return this.#call<ValueOf<Producer[Op]>>("producer", op, producerApi[op], args, options);
  }

  worker<Op extends keyof Worker>(op: Op, args: ArgsOf<Worker[Op]>, options?: CallOptions) {
    return this.#call<ValueOf<Worker[Op]>>("worker", op, workerApi[op], args, options);
  }

  /** Producers and workers have the same operations on objects. */
  objects<Op extends keyof Objects>(role: Role, op: Op, args: ArgsOf<Objects[Op]>, options?: CallOptions) {
    return this.#call<ValueOf<Objects[Op]>>(role, op, objectApi[op], args, options);
  }

  operator<Op extends keyof Operator>(op: Op, args: ArgsOf<Operator[Op]>, options?: CallOptions) {
    return this.#call<ValueOf<Operator[Op]>>("operator", op, operatorApi[op], args, options);
  }

  async ping(role: Role, options?: CallOptions): Promise<void> {
    await this.#call(role, "ping", producerApi.ping, {}, options);
  }

  /** How a call in this role and this connection's namespace last got through. */
  routeOf(role: Role): Route | undefined {
    return this.#routes.inOrder({ role, operation: producerApi.ping, namespace: this.namespace })[0];
  }

  /** Every item of an operator's listing, fetched a page at a time as it is read. */
  async *pages<Op extends Listing>(op: Op, args: ArgsOf<Operator[Op]>, options?: CallOptions) {
    let cursor: string | undefined;
    do {
      const page = await this.#call<Page<ItemOf<Op>>>("operator", op, operatorApi[op], { ...args, cursor }, options);
      yield* page.items;
      cursor = page.cursor;
    } while (cursor !== undefined);
  }

  /** Gives `work` one signal, which aborts with the caller's, when the timeout passes, or at `close`. */
  async limited<T>({ signal, timeout }: CallOptions, work: (signal?: AbortSignal) => Promise<T>): Promise<T> {
    if (signal === undefined && timeout === undefined) return work();
    const limit = new AbortController();
    const releases = [signal, this.closed].map((outer) => onAbort(outer, () => limit.abort(outer?.reason)));
    if (timeout !== undefined)
      releases.push(afterFairChance(this.clock, timeout, () => limit.abort(this.#gaveUp(timeout))));
    try {
      return await work(limit.signal);
    } finally {
      for (const release of releases) release();
    }
  }

  /** Repeats `work`, with backoff, while it fails in a way that may pass. */
  async retrying<T>(work: () => Promise<T>, { attempts = ATTEMPTS, signal }: CallOptions = {}): Promise<T> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await work();
      } catch (error) {
        if (!(error instanceof TaskberthError) || !isTransient(error)) throw error;
        if (attempt >= attempts || signal?.aborted) throw error;
        await this.clock.sleep(backoffAfter(error, attempt, this.random, 2 * SECOND), signal ?? this.closed);
      }
    }
  }

  /** Makes one AWS call, bounded in time, and explains its failure. */
  async aws<T>(attempted: Attempted, options: CallOptions, send: (abortSignal: AbortSignal) => Promise<T>): Promise<T> {
    const { signal, timeoutMs = REQUEST_TIMEOUT_MS } = options;
    try {
      const response = await within(this.clock, timeoutMs, [this.closed, signal], send);
      this.#lastFailure = undefined;
      return response;
    } catch (error) {
      signal?.throwIfAborted();
      this.#lastFailure = explainAwsFailure(error, { ...this.target, proxy: this.proxy }, attempted);
      throw this.#lastFailure;
    }
  }

  /** Fails every call in flight and to come, and closes the sockets. */
  close(): void {
    this.#closing.abort(new TaskberthError("INVALID_STATE", "The client is closed."));
    if (this.#internals) return;
    this.lambda.destroy();
    this.#sqs?.destroy();
    this.#s3Agent?.destroy();
  }

  /** What an AWS client needs to go where this connection goes, by the same proxy. */
  clientSettings() {
    return { ...this.settings, requestHandler: requestHandler(this.proxy, this.closed) };
  }

  #gaveUp(timeoutMs: number): TaskberthError {
    const cause = this.#lastFailure;
    const message = `Gave up waiting after ${formatDuration(timeoutMs)}. ${cause?.message ?? "No answer had come."}`;
    return new TaskberthError("WAIT_TIMEOUT", message, { retryable: true, cause, details: { timeoutMs } });
  }

  async #call<Value>(role: Role, op: string, operation: Operation, args: unknown, options: CallOptions = {}) {
    validate(operation.args, args, "request");
    const namespace = options.namespace ?? this.namespace;
    const payload = JSON.stringify({ v: WIRE_VERSION, op, namespace, payloads: "packed", args });
    return this.limited(options, (signal) => {
      const limited = { ...options, signal };
      return this.retrying(() => this.#invoke<Value>({ role, operation, namespace }, payload, limited), limited);
    });
  }

  async #invoke<Value>(errand: Errand, payload: string, options: CallOptions): Promise<Value> {
    const name = functionName(this.target.deployment, ROLES[errand.role].id);
    const grant = grantFor(errand.role, errand.operation, errand.namespace);
    const attempted = { permission: "lambda:InvokeFunction", resource: `the function ${name}`, grant };
    const response = await this.#routes.take(errand, (FunctionName) =>
      this.aws(attempted, options, (abortSignal) =>
        this.lambda.send(new InvokeCommand({ FunctionName, Payload: payload }), { abortSignal }),
      ),
    );
    const text = response.Payload?.transformToString() ?? "";
    if (response.FunctionError) {
      throw new TaskberthError("UNAVAILABLE", `The function ${name} failed: ${trim(text, 500)}`, { retryable: true });
    }
    const answer = readAnswer<Value>(text);
    if (!answer) {
      const message = `${name} did not answer in version ${WIRE_VERSION} of the Taskberth protocol: ${quote(text)}.`;
      throw new TaskberthError("UNSUPPORTED_FORMAT", message);
    }
    if (!answer.ok) throw reviveError(answer.error);
    return answer.value;
  }
}

/**
 * Under Node 20, the first AWS client of a process prints a warning about the AWS SDK's future releases. The only
 * switch for it is an environment variable, which is set for no longer than `make` takes.
 */
function withoutVersionNotice<Client>(make: () => Client): Client {
  const variable = "AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED";
  if (variable in process.env) return make();
  process.env[variable] = "true";
  try {
    return make();
  } finally {
    delete process.env[variable];
  }
}

function readAnswer<Value>(text: string): Answer<Value> | undefined {
  try {
    const answer: Answer<Value> = JSON.parse(text);
    return answer.v === WIRE_VERSION && (answer.ok || answer.error.code) ? answer : undefined;
  } catch {
    return undefined;
  }
}
