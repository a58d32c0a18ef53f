import { batches } from "../../shared/protocol/batches.ts";
import { isoTime } from "../../shared/protocol/clock.ts";
import { sumOf } from "../../shared/protocol/collections.ts";
import { asTaskberthError, reviveError, TaskberthError } from "../../shared/protocol/errors.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { type SubmitAnswer, submission } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { type Connection, isTransient } from "../connection/connection.ts";
import { pack, packSmall, type Upload, uploadsOf } from "../payloads/parcel.ts";
import { onAbort } from "../timing/abort.ts";
import { detached } from "../timing/detached.ts";
import { readyInOrder } from "./in-order.ts";

export interface Accepted {
  id: string;
  namespace: string;
  created: boolean;
}

type Submitted = Accepted | TaskberthError;

/** Stores one task. */
export type Store = (request: unknown) => Promise<Accepted>;

interface Entry {
  wire: { id: string; namespace: string };
  bytes: number;
  /** Nobody else knows the id, so a task that is already there came from our own earlier try. */
  ownId: boolean;
  /** Aborts when the caller gives up. The entry is answered then, and is not sent again. */
  signal?: AbortSignal;
  answer(answer: Submitted): void;
}

/** What a submit has to send: its entry, the passing failure of its upload, or nothing where it was refused. */
type Sendable = Entry | TaskberthError | undefined;

const isEntry = (sendable: Sendable): sendable is Entry =>
  sendable !== undefined && !(sendable instanceof TaskberthError);

type Checked = Pick<Entry, "wire" | "bytes" | "ownId"> & { uploads: Upload[] };

/** With this many requests in flight, further submits share the next one. */
const REQUESTS_IN_FLIGHT = 8;

const chunked = (entries: Entry[]) =>
  batches(entries, LIMITS.batchItems, { bytes: LIMITS.batchBytes, of: (entry) => entry.bytes });

const isDenial = (error: unknown): boolean => error instanceof TaskberthError && error.code === "ACCESS_DENIED";

/** A denial stops only the chunks that have nothing but the namespace that was denied. */
const stops = (failure: TaskberthError, chunk: Entry[]) =>
  !isDenial(failure) || chunk.every(({ wire }) => wire.namespace === failure.details.namespace);

/** Checks tasks and sends them, in as few requests as it can without waiting for any to fill. */
export class Submitter {
  readonly #connection: Connection;
  #waiting: Entry[] = [];
  #inFlight = 0;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  one(request: unknown, signal?: AbortSignal): Promise<Accepted> {
    return this.#submit(request, signal, (entry) => {
      if (isEntry(entry) && this.#waiting.push(entry) === 1) queueMicrotask(() => void detached(() => this.#flush()));
    });
  }

  /**
   * Runs `submit` for every request, and sends what each stores in the order of the list, however long its middleware
   * takes to get there. A second try by the same middleware is sent by itself.
   */
  async many<Result>(
    requests: unknown[],
    submit: (request: unknown, store: Store) => Promise<Result>,
    { signal, onProgress }: { signal?: AbortSignal; onProgress?: (done: number) => void },
  ): Promise<PromiseSettledResult<Result>[]> {
    const { clock } = this.#connection;
    const submissions = requests.map((request) => this.#begin((store) => submit(request, store), signal));
    const results = Promise.allSettled(submissions.map(({ result }) => result));
    const pending = submissions.map(({ entry }) => entry);
    let failure: TaskberthError | undefined;
    let done = 0;
    const send = async (some: Sendable[]) => {
      for (const chunk of chunked(some.filter(isEntry))) {
        failure = await this.#sendChunk(chunk, failure);
        done += chunk.length;
        onProgress?.(done);
      }
    };
    for await (const ready of readyInOrder(clock, pending)) {
      // Nothing overtakes a task whose upload has failed, since its caller will submit it again.
      const uploadFailure = ready.find((sendable) => sendable instanceof TaskberthError);
      const cut = uploadFailure ? ready.indexOf(uploadFailure) : ready.length;
      const entries = ready.filter(isEntry);
      done += ready.length - entries.length;
      await send(ready.slice(0, cut));
      failure = uploadFailure ?? failure;
      await send(ready.slice(cut));
      if (entries.length === 0) onProgress?.(done);
    }
    return results;
  }

  /** `entry` is what `submit` first stores, or undefined if that is invalid or `submit` ends without storing. */
  #begin<Result>(submit: (store: Store) => Promise<Result>, signal?: AbortSignal) {
    let provide: (entry?: Sendable) => void = () => {};
    const entry = new Promise<Sendable>((resolve) => {
      provide = resolve;
    });
    let hasStored = false;
    const store: Store = (request) => {
      if (hasStored) return this.one(request, signal);
      hasStored = true;
      return this.#submit(request, signal, provide);
    };
    const ended = () => {
      if (!hasStored) provide();
      hasStored = true;
    };
    return { entry, result: submit(store).finally(ended) };
  }

  /** Gives `send` the request's entry once its uploads are done. */
  async #submit(
    request: unknown,
    signal: AbortSignal | undefined,
    send: (entry?: Sendable) => void,
  ): Promise<Accepted> {
    const { bucket } = this.#connection;
    let checked: Checked | undefined;
    try {
      checked = this.#check(request);
      const { uploads, wire } = checked;
      if (uploads.length > 0) await bucket.upload(uploads, bucket.retrying({ namespace: wire.namespace, signal }));
    } catch (error) {
      const mayPass = error instanceof TaskberthError && isTransient(error) && !signal?.aborted;
      send(mayPass ? error : undefined);
      if (!checked) throw error;
      throw naming(checked, signal?.aborted ? givenUp(signal.reason) : asTaskberthError(error));
    }
    const { uploads, ...unanswered } = checked;
    const submitted = await new Promise<Submitted>((resolve) => {
      const stopListening = onAbort(signal, () => resolve(naming(unanswered, givenUp(signal?.reason))));
      const answer = (given: Submitted) => {
        stopListening();
        resolve(given);
      };
      send({ ...unanswered, signal, answer });
    });
    const isRefused = submitted instanceof TaskberthError;
    const mayBeUnused = isRefused ? !signal?.aborted : !submitted.created;
    if (uploads.length > 0 && mayBeUnused) await bucket.release(uploads, unanswered.wire.namespace);
    if (isRefused) throw submitted;
    return submitted;
  }

  #check(request: unknown): Checked {
    const { random, namespace } = this.#connection;
    try {
      const task = validate(submission, request, "task");
      const input = pack(task.input, "input", random, { isCompared: true });
      const cleanupInput = pack(task.cleanup?.input, ["cleanup", "input"], random);
      const wire = {
        ...task,
        input: input.wire,
        cleanup: task.cleanup && { ...task.cleanup, input: cleanupInput.wire },
        id: task.id ?? randomId(random),
        namespace: task.namespace ?? namespace,
        runAt: task.runAt === undefined ? undefined : isoTime(task.runAt),
      };
      const parcels = [input, cleanupInput, packSmall(task.headers, "headers"), packSmall(task.tags, "tags")];
      const bytes = sumOf(parcels, (parcel) => parcel.bytes);
      return { wire, bytes, uploads: uploadsOf(parcels), ownId: task.id === undefined };
    } catch (cause) {
      if (cause instanceof TaskberthError) throw cause;
      throw new TaskberthError("INVALID_REQUEST", `Invalid task: reading it threw ${String(cause)}.`, { cause });
    }
  }

  async #flush(): Promise<void> {
    if (this.#inFlight >= REQUESTS_IN_FLIGHT) return;
    this.#inFlight++;
    while (this.#waiting.length > 0) {
      let failure: TaskberthError | undefined;
      for (const chunk of chunked(this.#waiting.splice(0))) failure = await this.#sendChunk(chunk, failure);
    }
    this.#inFlight--;
  }

  /**
   * Answers every entry, and gives the failure if the request failed as a whole. After an `earlier` failure the chunk
   * is not tried: it would fail too, or overtake the one before it.
   */
  async #sendChunk(chunk: Entry[], earlier?: TaskberthError): Promise<TaskberthError | undefined> {
    const open = new Set(chunk);
    const abandoned = new AbortController();
    const { signal } = abandoned;
    const stopListening = chunk.map((entry) =>
      onAbort(entry.signal, () => {
        open.delete(entry);
        if (open.size === 0) abandoned.abort();
      }),
    );
    const { closed } = this.#connection;
    stopListening.push(onAbort(closed, () => abandoned.abort(closed.reason)));
    const send = () => this.#sendWhileAnswered(open, signal);
    const isStopped = earlier !== undefined && stops(earlier, chunk);
    const failure = isStopped ? earlier : await this.#connection.retrying(send, { signal }).catch(asTaskberthError);
    for (const stop of stopListening) stop();
    if (failure) for (const entry of open) entry.answer(naming(entry, failure));
    return signal.aborted ? earlier : failure;
  }

  /**
   * A function that runs short of time answers the tasks that it has not reached with a passing error. They are sent
   * again at once, and only a request that settles no task counts as a failed attempt.
   */
  async #sendWhileAnswered(open: Set<Entry>, signal: AbortSignal): Promise<undefined> {
    while (open.size > 0) {
      const sent = open.size;
      const passing = await this.#send(open, signal);
      if (passing && open.size === sent) throw passing;
    }
  }

  /**
   * Answers and removes the entries that get a final answer. If any is left for a passing error, it gives that.
   *
   * A request goes in the namespace of its first entry, and under a grant for that. So a denial says nothing of the
   * entries of other namespaces, which are left for the next request.
   */
  async #send(open: Set<Entry>, signal: AbortSignal): Promise<TaskberthError | undefined> {
    const entries = [...open];
    const tasks = entries.map((entry) => entry.wire);
    const namespace = tasks[0]?.namespace;
    const answers = await this.#connection
      .producer("submit", { tasks }, { namespace, signal, attempts: 1 })
      .catch((error: TaskberthError) => {
        if (!isDenial(error)) throw error;
        if (tasks.every((task) => task.namespace === namespace)) throw withDetails(error, { namespace });
        return entries.map((entry): SubmitAnswer => ({ ok: false, error: naming(entry, error) }));
      });
    let passing: TaskberthError | undefined;
    for (const [index, entry] of entries.entries()) {
      const answer = answers[index];
      if (!answer) passing = asTaskberthError("a task went unanswered");
      else if (!answer.ok && isTransient(answer.error)) passing = reviveError(answer.error);
      else if (answer.ok || answer.error.code !== "ACCESS_DENIED" || entry.wire.namespace === namespace) {
        entry.answer(answer.ok ? acceptance(entry, answer) : reviveError(answer.error));
        open.delete(entry);
      }
    }
    return passing;
  }
}

/** With a unique or debounce key, the answer may name another task than the one that was sent. */
function acceptance({ wire, ownId }: Entry, { id, created }: { id: string; created: boolean }): Accepted {
  return { id, namespace: wire.namespace, created: created || (ownId && id === wire.id) };
}

/** A timeout and a closed client bring an error of ours, and a caller's signal brings anything. */
export function givenUp(reason: unknown): TaskberthError {
  if (reason instanceof TaskberthError) return reason;
  return new TaskberthError("ABORTED", "The submit's signal aborted before it had an answer.", { cause: reason });
}

function withDetails({ code, message, retryable, details, cause }: TaskberthError, more: object): TaskberthError {
  return new TaskberthError(code, message, { retryable, cause, details: { ...details, ...more } });
}

/** The task may exist after all. With its id, the caller can find out or submit it again safely. */
const naming = ({ wire }: Pick<Entry, "wire">, error: TaskberthError) => withDetails(error, { id: wire.id });
