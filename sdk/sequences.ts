import type { Duration } from "../shared/protocol/duration.ts";
import { TaskberthError } from "../shared/protocol/errors.ts";
import { duration, fields, flag } from "../shared/protocol/fields.ts";
import { randomId } from "../shared/protocol/ids.ts";
import { SECOND } from "../shared/protocol/limits.ts";
import {
  type Appended,
  appendFields,
  encodeInputs,
  type SequenceDescription,
  sequenceDefinition,
} from "../shared/protocol/sequences.ts";
import type { TaskOptions } from "../shared/protocol/tasks.ts";
import { quote } from "../shared/protocol/text.ts";
import { validate } from "../shared/protocol/validate.ts";
import type { Activities } from "./activities.ts";
import type { Connection } from "./connection.ts";
import { readScope, type Scope, scopeFields } from "./target.ts";
import { backoff } from "./timing.ts";

export interface SequenceRequest<A = Activities> extends TaskOptions, Scope {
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
  create(request: SequenceRequest<A>): Promise<SequenceDescription>;
  /**
   * Stores all of the inputs under consecutive indexes, or none: at most 10,000, and 4 MiB. With `expectedHead` it
   * appends only at that head, and a replay of an append that succeeded gives the same answer.
   */
  append(name: string, inputs: readonly unknown[], options?: { expectedHead?: number } & Scope): Promise<Appended>;
  /** Raises the head, for items that live elsewhere. A lower head changes nothing. */
  advance(name: string, head: number, options?: Scope): Promise<{ head: number }>;
  describe(name: string, options?: Scope): Promise<SequenceDescription>;
  list(options?: Scope): AsyncIterable<SequenceDescription>;
  /**
   * Gives no more items a task. Those that have one, parked ones included, still run and move the checkpoint.
   * With `wait`, or a `timeout` (WAIT_TIMEOUT), it resolves once they have ended.
   */
  stop(name: string, options?: { wait?: boolean; timeout?: Duration } & Scope): Promise<SequenceDescription>;
  start(name: string, options?: Scope): Promise<SequenceDescription>;
  /** Runs a blocked item again, with a fresh set of attempts. */
  retry(name: string, index: number, options?: Scope): Promise<void>;
  /** Counts a blocked item as done. */
  skip(name: string, index: number, options?: Scope): Promise<void>;
  /** Removes the checkpoint and the stored inputs; running items finish as ordinary tasks. */
  delete(name: string, options?: Scope): Promise<void>;
}

const sequenceRequest = fields({ ...sequenceDefinition.shape, ...scopeFields });
const appendOptions = fields({ expectedHead: appendFields.expectedHead, ...scopeFields });
const stopOptions = fields({ wait: flag.optional(), timeout: duration().optional(), ...scopeFields });

export function sequencesOf<A>(connection: Connection): Sequences<A> {
  const { clock, random } = connection;
  const describe: Sequences["describe"] = async (name, options) =>
    connection.producer("sequences.describe", { name }, readScope(options));

  const stop: Sequences["stop"] = async (name, options = {}) => {
    const { namespace, timeout, wait = timeout !== undefined } = validate(stopOptions, options, "options");
    const deadline = clock.now() + (timeout ?? Number.POSITIVE_INFINITY);
    let sequence = await connection.operator("sequences.stop", { name, stopped: true }, { namespace });
    for (let polls = 1; wait && sequence.running > 0; polls++) {
      if (!sequence.stopped)
        throw new TaskberthError("INVALID_STATE", `The sequence ${quote(name)} was started again.`);
      if (clock.now() >= deadline) {
        const message = `The sequence ${quote(name)} is stopped, but ${sequence.running} of its items are still running or parked.`;
        throw new TaskberthError("WAIT_TIMEOUT", message, { retryable: true, details: { running: sequence.running } });
      }
      await clock.sleep(Math.min(backoff(polls, random, 2 * SECOND), deadline - clock.now()), connection.closed);
      sequence = await describe(name, { namespace });
    }
    return sequence;
  };

  const unblock =
    (op: "sequences.retry" | "sequences.skip") => async (name: string, index: number, options?: Scope) => {
      await connection.operator(op, { name, index, requestId: randomId(random) }, readScope(options));
    };

  return {
    async create(request) {
      const { namespace, ...definition } = validate(sequenceRequest, request, "sequence");
      return connection.operator("sequences.create", definition, { namespace });
    },
    async append(name, inputs, options = {}) {
      const { namespace, expectedHead } = validate(appendOptions, options, "options");
      const checked = validate(appendFields.inputs, inputs, "inputs");
      encodeInputs(checked);
      const args = { name, inputs: checked, expectedHead, requestId: randomId(random) };
      return connection.producer("sequences.append", args, { namespace });
    },
    advance: async (name, head, options) =>
      connection.producer("sequences.advance", { name, head }, readScope(options)),
    describe,
    list: (options) => connection.pages("sequences.list", {}, readScope(options)),
    stop,
    start: async (name, options) => connection.operator("sequences.stop", { name, stopped: false }, readScope(options)),
    retry: unblock("sequences.retry"),
    skip: unblock("sequences.skip"),
    async delete(name, options) {
      await connection.operator("sequences.delete", { name }, readScope(options));
    },
  };
}
