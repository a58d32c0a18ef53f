import { fields, name } from "../../shared/protocol/fields.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import type { TaskDescription, TaskState } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { type CallLimits, limitFields, readLimits } from "../call-limits.ts";
import type { Connection } from "../connection.ts";
import { snapshot } from "../payload.ts";
import type { Results } from "./results.ts";
import type { Accepted } from "./submitter.ts";

const resumeOptions = fields({ key: name.optional(), ...limitFields });

/** A handle on one task. All but `describe` follow it through every `continueWith`. */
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

  /** The task as it stands, with the reason if it is parked. */
  async describe(options?: CallLimits): Promise<TaskDescription> {
    return this.#connection.producer("describe", { id: this.id }, this.#scoped(options));
  }

  /** Cancels the task in any state. One that has already ended keeps its outcome, which `state` shows. */
  async cancel(options?: CallLimits): Promise<{ state: TaskState }> {
    return this.#connection.producer("cancel", { id: this.id }, this.#scoped(options));
  }

  /** Wakes a suspended task with `ctx.resumeValue`. An early resume is kept, and the first of each `key` wins. */
  async resume(value?: unknown, options: { key?: string } & CallLimits = {}): Promise<void> {
    const { key, ...limits } = validate(resumeOptions, options, "options");
    const requestId = randomId(this.#connection.random);
    const args = { id: this.id, requestId, key, value: snapshot(value, "value").value };
    await this.#connection.producer("resume", args, this.#scoped(limits));
  }

  /** Runs a failed or cancelled task again, with a fresh set of attempts. */
  async retry(options?: CallLimits): Promise<void> {
    const args = { id: this.id, requestId: randomId(this.#connection.random) };
    await this.#connection.producer("retry", args, this.#scoped(options));
  }

  #scoped(limits?: CallLimits) {
    return { ...readLimits(limits), namespace: this.namespace };
  }
}
