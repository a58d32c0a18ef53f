import { fields, flag, name, payload } from "../../shared/protocol/fields.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import { type Chunk, chunkCursor } from "../../shared/protocol/streams.ts";
import type { Resumed, TaskDescription, TaskState } from "../../shared/protocol/tasks.ts";
import { type Move, moveFields } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import type { Connection } from "../connection/connection.ts";
import { pack } from "../payloads/parcel.ts";
import { type CallLimits, limitFields, readLimits } from "./call-limits.ts";
import { deleteJob } from "./deletion.ts";
import { readDescription } from "./description.ts";
import type { Accepted } from "./submitter.ts";
import { Follower } from "./waiting/follower.ts";
import type { Results } from "./waiting/results.ts";
import { readStream } from "./waiting/stream.ts";
import { watchJob } from "./waiting/watch.ts";

const describeOptions = fields({
  follow: flag.optional(),
  whole: flag.optional(),
  upcoming: flag.optional(),
  ...limitFields,
});
const streamOptions = fields({ after: chunkCursor.optional(), ...limitFields });
const resumeOptions = fields({ key: name.optional(), suspension: name.optional(), ...limitFields });
const retryOptions = fields({ input: payload, fresh: flag.optional(), ...limitFields });
const moveOptions = fields({ ...moveFields, ...limitFields });

/** A handle on one task. All but a plain `describe` follow it through every `continueWith` and `fork`. */
export class Task<Result = unknown> {
  readonly id: string;
  readonly namespace: string;
  /** False where the id was already there. */
  readonly created: boolean;
  readonly #connection: Connection;
  readonly #results: Results;

  constructor(connection: Connection, results: Results, { id, namespace, created }: Accepted) {
    this.id = id;
    this.namespace = namespace;
    this.created = created;
    this.#connection = connection;
    this.#results = results;
  }

  /**
   * Waits for the task's value, or throws its error. With no `timeout` it waits without limit, through outages too.
   * Giving up (WAIT_TIMEOUT, or the signal's reason) leaves the task alone.
   */
  async result(options?: CallLimits): Promise<Result> {
    const { timeout: timeoutMs, signal } = readLimits(options);
    return (await this.#results.wait({ id: this.id, namespace: this.namespace, timeoutMs, signal })) as Result;
  }

  /**
   * The task as it stands, with the reason if it is parked. With `follow`, the task that its job has reached. An input or
   * a result over 256 KiB is fetched only with `whole`. With `upcoming`, it says where the tasks that it has yet to start would go.
   */
  async describe(
    options: { follow?: boolean; whole?: boolean; upcoming?: boolean } & CallLimits = {},
  ): Promise<TaskDescription> {
    const { follow, whole, upcoming, ...limits } = validate(describeOptions, options, "options");
    return this.#connection.limited(limits, async (signal) => {
      const scoped = { namespace: this.namespace, signal };
      const sent = await this.#connection.producer("describe", { id: this.id, follow, whole, upcoming }, scoped);
      return readDescription(this.#connection, sent, scoped);
    });
  }

  /**
   * What `describe({ follow: true })` gives, at once and then at each change, until the job has ended in any way.
   * It outlasts outages. A state that is over by the time it is read is missed.
   */
  async *watch(options?: CallLimits): AsyncIterable<TaskDescription> {
    yield* this.#following(options, (follower) => watchJob(this.#connection, follower, this.id));
  }

  /**
   * What the job's handlers give to `ctx.emit`, in order, from the first chunk or the one `after` a cursor. It outlasts
   * outages, and ends only when the job completes. If the job fails or is cancelled, it throws after the last chunk.
   */
  async *stream<Value = unknown>(options: { after?: string } & CallLimits = {}): AsyncIterable<Chunk<Value>> {
    const { after, ...limits } = validate(streamOptions, options, "options");
    const chunks = this.#following(limits, (follower) =>
      readStream(this.#connection, follower, { id: this.id, after }),
    );
    yield* chunks as AsyncIterable<Chunk<Value>>;
  }

  /** Cancels the task in any state. One that has already ended keeps its outcome, which `state` shows. */
  async cancel(options?: CallLimits): Promise<{ state: TaskState }> {
    return this.#connection.producer("cancel", { id: this.id }, this.#scoped(options));
  }

  /**
   * Wakes a suspended task with `ctx.resumeValue`. An early resume is kept, and the first of each `key` wins.
   * With the `suspension` of a description, it answers that suspend alone, even on a used key, and is refused once that is over.
   */
  async resume(value?: unknown, options: { key?: string; suspension?: string } & CallLimits = {}): Promise<Resumed> {
    const { key, suspension, ...limits } = validate(resumeOptions, options, "options");
    const requestId = randomId(this.#connection.random);
    const parcel = pack(value, "value", this.#connection.random);
    const args = { id: this.id, requestId, key, suspension, value: parcel.wire };
    return this.#connection.bucket.sending([parcel], this.#scoped(limits), (scoped) =>
      this.#connection.producer("resume", args, scoped),
    );
  }

  /** Runs a failed or cancelled task again, with a full set of attempts and any new `input`. `fresh` forgets its progress. */
  async retry(options: { input?: unknown; fresh?: boolean } & CallLimits = {}): Promise<void> {
    const { input, fresh, ...limits } = validate(retryOptions, options, "options");
    const { random, bucket } = this.#connection;
    const parcel = pack(input, "input", random);
    const args = { id: this.id, requestId: randomId(random), input: parcel.wire, fresh };
    await bucket.sending([parcel], this.#scoped(limits), (scoped) => this.#connection.producer("retry", args, scoped));
  }

  /**
   * Changes the queue, node, requirements or priority of a task that waits, and of what it starts. `null` clears an option.
   * It keeps its id, attempts, age, group and turn. `moved` is false where it asked for all that already.
   */
  async move(changes: Move & CallLimits): Promise<{ moved: boolean }> {
    const { timeout, signal, ...move } = validate(moveOptions, changes, "move");
    return this.#connection.producer("move", { id: this.id, ...move }, this.#scoped({ timeout, signal }));
  }

  /**
   * Erases the whole job, with its payloads, steps, stream, errors, tags and keys. An unfinished one is cancelled first.
   * It is `pending` where the job's cleanup, or a handler with a group's permit, has yet to end, after which it is erased with no further call.
   */
  async delete(options?: CallLimits): Promise<{ pending: boolean }> {
    const state = await this.#connection.limited(readLimits(options), (signal) =>
      deleteJob(this.#connection, { id: this.id }, { namespace: this.namespace, signal }),
    );
    return { pending: state === "deleting" };
  }

  /** Ends the wait of a task that is delayed, asleep or between attempts. In any other state it is refused. */
  async runNow(options?: CallLimits): Promise<void> {
    const args = { id: this.id, requestId: randomId(this.#connection.random) };
    await this.#connection.producer("runNow", args, this.#scoped(options));
  }

  async *#following<Item>(limits: CallLimits | undefined, read: (follower: Follower) => AsyncIterable<Item>) {
    const { listener } = this.#results.waitlistOf(this.namespace);
    const follower = new Follower(this.#connection, listener, { id: this.id, ...this.#scoped(limits) });
    try {
      for await (const item of read(follower)) {
        limits?.signal?.throwIfAborted();
        yield item;
      }
    } finally {
      follower.close();
    }
  }

  #scoped(limits?: CallLimits) {
    return { ...readLimits(limits), namespace: this.namespace };
  }
}
