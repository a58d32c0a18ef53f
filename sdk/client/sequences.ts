import { TaskberthError } from "../../shared/protocol/errors.ts";
import { fields, flag } from "../../shared/protocol/fields.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import {
  type Appended,
  appendFields,
  checkAppend,
  type SequenceDescription,
  sequenceDefinition,
} from "../../shared/protocol/sequences.ts";
import type { JobOptions } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import type { Activities } from "../activities/activities.ts";
import type { Connection } from "../connection/connection.ts";
import { type Scope, scopeFields } from "../connection/target.ts";
import { pack } from "../payloads/parcel.ts";
import { backoff } from "../timing/timing.ts";
import { type CallLimits, limitFields, readLimits, readScopedLimits, type ScopedLimits } from "./call-limits.ts";
import { readStanding, withPackedCleanup } from "./description.ts";

export interface SequenceRequest<A = Activities> extends JobOptions, Scope {
  name: string;
  queue: string;
  activity: keyof A & string;
  /** How many items may be unfinished at once, blocked ones included; default 1. */
  concurrency?: number;
  /** Nothing starts beyond the checkpoint plus this; default 1,000. */
  maxAhead?: number;
  /** The first index is one more than this; default 0, and it may be -1. */
  startAfter?: number;
}

/** `append`, `advance` and `describe` need the producer's grant; the rest need the operator's. */
export interface Sequences<A = Activities> {
  /**
   * Creates a sequence. One that exists takes the new settings, and keeps its head, its checkpoint and a stop.
   *
   * @example
   * await client.sequences.create({ name: "blocks", queue: "chain", activity: "index", concurrency: 8 });
   * await client.sequences.advance("blocks", latestBlock);
   */
  create(request: SequenceRequest<A>, options?: CallLimits): Promise<SequenceDescription>;
  /**
   * Stores all of the inputs under consecutive indexes, or none: at most 10,000, and 4 MiB. With `expectedHead` it
   * appends only at that head, and a replay of an append that succeeded gives the same answer.
   */
  append(
    name: string,
    inputs: readonly unknown[],
    options?: { expectedHead?: number } & ScopedLimits,
  ): Promise<Appended>;
  /** Raises the head, for items that live elsewhere. A lower head changes nothing. */
  advance(name: string, head: number, options?: ScopedLimits): Promise<{ head: number }>;
  describe(name: string, options?: ScopedLimits): Promise<SequenceDescription>;
  list(options?: ScopedLimits): AsyncIterable<SequenceDescription>;
  /**
   * Gives no more items a task. Those that have one, parked ones included, still run and move the checkpoint.
   * With `wait`, or a `timeout` (WAIT_TIMEOUT), it resolves once they have ended.
   */
  stop(name: string, options?: { wait?: boolean } & ScopedLimits): Promise<SequenceDescription>;
  start(name: string, options?: ScopedLimits): Promise<SequenceDescription>;
  /** Runs a blocked item again, with a fresh set of attempts. */
  retry(name: string, index: number, options?: ScopedLimits): Promise<void>;
  /** Counts a blocked item as done. */
  skip(name: string, index: number, options?: ScopedLimits): Promise<void>;
  /** Removes the checkpoint and the stored inputs; running items finish as ordinary tasks. */
  delete(name: string, options?: ScopedLimits): Promise<void>;
}

const sequenceRequest = fields({ ...sequenceDefinition.shape, ...scopeFields });
const appendOptions = fields({ expectedHead: appendFields.expectedHead, ...scopeFields, ...limitFields });
const stopOptions = fields({ wait: flag.optional(), ...scopeFields, ...limitFields });
/** How long past its timeout a stop waits for a request under way, whose answer says how many items are left. */
const LAST_ANSWER_MS = 3 * SECOND;

export function sequencesOf<A>(connection: Connection): Sequences<A> {
  const { clock, random } = connection;
  const describe: Sequences["describe"] = async (name, options) =>
    readStanding(
      await connection.producer("sequences.describe", { name }, readScopedLimits(options)),
      connection.reader,
    );

  const stop: Sequences["stop"] = async (name, options = {}) => {
    const { namespace, signal, timeout, wait = timeout !== undefined } = validate(stopOptions, options, "options");
    const deadline = clock.now() + (timeout ?? Number.POSITIVE_INFINITY);
    const limits = { signal, timeout: timeout === undefined ? undefined : timeout + LAST_ANSWER_MS };
    return connection.limited(limits, (signal) => stopAndWait(name, wait, deadline, { namespace, signal }));
  };

  const stopAndWait = async (
    name: string,
    wait: boolean,
    deadline: number,
    scoped: Scope & { signal?: AbortSignal },
  ) => {
    let sequence = readStanding(
      await connection.operator("sequences.stop", { name, stopped: true }, scoped),
      connection.reader,
    );
    for (let polls = 1; wait && sequence.running > 0; polls++) {
      if (!sequence.stopped)
        throw new TaskberthError("INVALID_STATE", `The sequence ${quote(name)} was started again.`);
      if (clock.now() >= deadline) {
        const message = `The sequence ${quote(name)} is stopped, but ${sequence.running} of its items are still running or parked.`;
        throw new TaskberthError("WAIT_TIMEOUT", message, { retryable: true, details: { running: sequence.running } });
      }
      await clock.sleep(
        Math.min(backoff(polls, random, 2 * SECOND), deadline - clock.now()),
        scoped.signal ?? connection.closed,
      );
      sequence = await describe(name, scoped);
    }
    return sequence;
  };

  const unblock =
    (op: "sequences.retry" | "sequences.skip") => async (name: string, index: number, options?: ScopedLimits) => {
      await connection.operator(op, { name, index, requestId: randomId(random) }, readScopedLimits(options));
    };

  return {
    async create(request, options) {
      const { namespace, ...definition } = validate(sequenceRequest, withPackedCleanup(request), "sequence");
      return readStanding(
        await connection.operator("sequences.create", definition, { ...readLimits(options), namespace }),
        connection.reader,
      );
    },
    async append(name, inputs, options = {}) {
      const { expectedHead, ...scoped } = validate(appendOptions, options, "options");
      const checked = validate(appendFields.inputs, inputs, "inputs");
      const parcels = checked.map((input, at) => pack(input, ["inputs", at], random, { isCompared: true }));
      const args = { name, inputs: parcels.map(({ wire }) => wire), expectedHead, requestId: randomId(random) };
      checkAppend(args.inputs);
      return connection.bucket.sending(parcels, scoped, (limits) =>
        connection.producer("sequences.append", args, limits),
      );
    },
    advance: async (name, head, options) =>
      connection.producer("sequences.advance", { name, head }, readScopedLimits(options)),
    describe,
    async *list(options) {
      for await (const sent of connection.pages("sequences.list", {}, readScopedLimits(options)))
        yield readStanding(sent, connection.reader);
    },
    stop,
    start: async (name, options) =>
      readStanding(
        await connection.operator("sequences.stop", { name, stopped: false }, readScopedLimits(options)),
        connection.reader,
      ),
    retry: unblock("sequences.retry"),
    skip: unblock("sequences.skip"),
    async delete(name, options) {
      await connection.operator("sequences.delete", { name }, readScopedLimits(options));
    },
  };
}
