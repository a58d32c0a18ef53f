import * as z from "zod";
import type { Duration } from "../../shared/protocol/duration.ts";
import { duration, fields, name } from "../../shared/protocol/fields.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import type { TaskDescription, TaskState } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import type { Connection } from "../connection.ts";
import { snapshot } from "../payload.ts";
import type { Results } from "./results.ts";
import type { Accepted } from "./submitter.ts";

const resultOptions = fields({
  timeout: duration().optional(),
  signal: z.instanceof(AbortSignal, { error: "must be an AbortSignal" }).optional(),
});
const resumeOptions = fields({ key: name.optional() });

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
  async result(options: { timeout?: Duration; signal?: AbortSignal } = {}): Promise<Result> {
    const { timeout: timeoutMs, signal } = validate(resultOptions, options, "options");
    return (await this.#results.wait({ id: this.id, namespace: this.namespace, timeoutMs, signal })) as Result;
  }

  /** The task as it stands, with the reason if it is parked. */
  describe(): Promise<TaskDescription> {
    return this.#connection.producer("describe", { id: this.id }, { namespace: this.namespace });
  }

  /** Cancels the task in any state. One that has already ended keeps its outcome, which `state` shows. */
  cancel(): Promise<{ state: TaskState }> {
    return this.#connection.producer("cancel", { id: this.id }, { namespace: this.namespace });
  }

  /** Wakes a suspended task with `ctx.resumeValue`. An early resume is kept, and the first of each `key` wins. */
  async resume(value?: unknown, options: { key?: string } = {}): Promise<void> {
    const { key } = validate(resumeOptions, options, "options");
    const requestId = randomId(this.#connection.random);
    const args = { id: this.id, requestId, key, value: snapshot(value, "value").value };
    await this.#connection.producer("resume", args, { namespace: this.namespace });
  }

  /** Runs a failed or cancelled task again, with a fresh set of attempts. */
  async retry(): Promise<void> {
    const args = { id: this.id, requestId: randomId(this.#connection.random) };
    await this.#connection.producer("retry", args, { namespace: this.namespace });
  }
}
