import type { Duration } from "../../shared/protocol/duration.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { ClusterEvent } from "../../shared/protocol/events.ts";
import { fields, oneOf, time } from "../../shared/protocol/fields.ts";
import { historyStart, type QueueMinute } from "../../shared/protocol/history.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import type { QueueDescription, QueueSummary, WorkerDescription } from "../../shared/protocol/queues.ts";
import { type TaskDescription, type TaskFilter, taskFilter } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import type { Connection } from "../connection/connection.ts";
import { callback, type Scope, scopeFields } from "../connection/target.ts";
import { type CallLimits, limitFields, readLimits, readScopedLimits, type ScopedLimits } from "./call-limits.ts";
import { type DeleteCounts, deleteJobs } from "./deletion.ts";
import { readDescription } from "./description.ts";
import { inLanes } from "./lanes.ts";

export interface RetryCounts {
  retried: number;
  /** Tasks that were no longer failed or no longer there when their turn came, and children, which go with their job. */
  skipped: number;
}

export interface Tasks {
  /** Tasks that match every field given. The listing may lag by a moment. */
  list(filter?: TaskFilter & Scope, options?: CallLimits): AsyncIterable<TaskDescription>;
  /** Retries, once each, the failed tasks that match. */
  retry(
    filter?: TaskFilter & Scope,
    options?: { onProgress?: (counts: RetryCounts) => void } & CallLimits,
  ): Promise<RetryCounts>;
  /**
   * Erases every job whose latest task matches, as `task.delete` does. Only a filter with `tags` deletes unfinished jobs.
   * A job that is refused stops no other, and the refusal is thrown at the end.
   */
  delete(
    filter: TaskFilter & Scope,
    options?: { onProgress?: (counts: DeleteCounts) => void } & CallLimits,
  ): Promise<DeleteCounts>;
}

export interface Queues {
  /** Queues that are declared or in use. */
  list(options?: ScopedLimits): AsyncIterable<QueueSummary>;
  /** The queue's backlog, rates and workers, and why whatever is parked waits. */
  describe(name: string, options?: ScopedLimits): Promise<QueueDescription>;
  /** Each minute since a time, or since so long ago, oldest first. The default is an hour, and 7 days are kept. */
  history(name: string, options?: { since?: Date | Duration } & ScopedLimits): Promise<QueueMinute[]>;
  /** Starts nothing more; submits are accepted and park. */
  pause(name: string, options?: ScopedLimits): Promise<void>;
  resume(name: string, options?: ScopedLimits): Promise<void>;
  /** Overrides the configured rate limit, across deploys, until it is given `null`. */
  setRateLimit(
    name: string,
    limit: { perSecond: number; burst?: number } | null,
    options?: ScopedLimits,
  ): Promise<void>;
  /**
   * Takes a retired queue out of `list` until it is used again. Throws INVALID_STATE where it is declared, paused or
   * limited, or has a worker or a task that is unfinished or failed.
   */
  forget(name: string, options?: ScopedLimits): Promise<void>;
}

export interface Workers {
  list(options?: ScopedLimits): AsyncIterable<WorkerDescription>;
  /** Gives the worker nothing new; what it is running goes on. */
  cordon(id: string, options?: ScopedLimits): Promise<void>;
  uncordon(id: string, options?: ScopedLimits): Promise<void>;
  /** Ends every quarantine of the worker at once, and says how many there were. */
  restore(id: string, options?: ScopedLimits): Promise<{ restored: number }>;
}

export interface Events {
  /** Recent cluster events, oldest first. */
  list(options?: { since?: Date | string } & ScopedLimits): AsyncIterable<ClusterEvent>;
}

const listFilter = fields({ ...taskFilter.shape, ...scopeFields });
const retryFilter = fields({ ...listFilter.shape, state: oneOf(["failed"]).optional() });
const bulkOptions = fields({ onProgress: callback, ...limitFields });
const historyOptions = fields({ since: historyStart.optional(), ...scopeFields, ...limitFields });
const eventOptions = fields({ since: time.optional(), ...scopeFields, ...limitFields });

export function tasksOf(connection: Connection): Tasks {
  const list: Tasks["list"] = async function* (written = {}, options) {
    validate(listFilter, written, "filter");
    const { namespace, ...filter } = written;
    const scoped = { ...readLimits(options), namespace };
    for await (const sent of connection.pages("tasks.list", { filter }, scoped))
      yield await readDescription(connection, sent, scoped);
  };

  const retry: Tasks["retry"] = async (filter = {}, options = {}) => {
    validate(retryFilter, filter, "filter");
    const limits = validate(bulkOptions, options, "options");
    return connection.limited(limits, (signal) => retryAll(filter, signal, options.onProgress));
  };

  const retryAll = async (
    filter: TaskFilter & Scope,
    signal?: AbortSignal,
    onProgress?: (counts: RetryCounts) => void,
  ) => {
    const { namespace } = filter;
    // All are listed first, or one that fails again at once could be met, and retried, twice.
    /** By the id of each task, its job if that has a cleanup. */
    const jobs = new Map<string, string | undefined>();
    const withFailedCleanup = new Set<string | undefined>();
    for await (const task of list({ ...filter, state: "failed" }, { signal })) {
      jobs.set(task.id, task.cleanup?.id && task.root);
      if (task.ended) withFailedCleanup.add(task.root);
    }
    // A job that began again could no longer have its failed cleanup retried, so the cleanup goes first.
    const ids = [...jobs].filter(([, job]) => !withFailedCleanup.has(job)).map(([id]) => id);

    const counts = { retried: 0, skipped: jobs.size - ids.length };
    const retryOne = async (id: string) => {
      try {
        await connection.producer("retry", { id, requestId: randomId(connection.random) }, { namespace, signal });
        counts.retried++;
      } catch (error) {
        if (!(error instanceof TaskberthError && ["INVALID_STATE", "NOT_FOUND"].includes(error.code))) throw error;
        counts.skipped++;
      }
      onProgress?.({ ...counts });
    };
    await inLanes(ids, retryOne);
    return counts;
  };

  const remove: Tasks["delete"] = async (written, options = {}) => {
    validate(listFilter, written ?? {}, "filter");
    const { namespace, ...filter } = written ?? {};
    const limits = validate(bulkOptions, options, "options");
    return connection.limited(limits, (signal) =>
      deleteJobs(connection, filter, () => list(written, { signal }), {
        namespace,
        signal,
        onProgress: options.onProgress,
      }),
    );
  };

  return { list, retry, delete: remove };
}

export function queuesOf(connection: Connection): Queues {
  const setPaused = (paused: boolean) => async (name: string, options?: ScopedLimits) => {
    await connection.operator("queues.pause", { name, paused }, readScopedLimits(options));
  };
  return {
    list: (options) => connection.pages("queues.list", {}, readScopedLimits(options)),
    describe: async (name, options) => connection.operator("queues.describe", { name }, readScopedLimits(options)),
    async history(name, options = {}) {
      const { namespace, signal, timeout } = validate(historyOptions, options, "options");
      return connection.limited({ signal, timeout }, async (limit) => {
        const pages = connection.pages("queues.history", { name, since: options.since }, { namespace, signal: limit });
        const minutes: QueueMinute[] = [];
        for await (const minute of pages) minutes.push(minute);
        return minutes;
      });
    },
    pause: setPaused(true),
    resume: setPaused(false),
    async forget(name, options) {
      await connection.operator("queues.forget", { name }, readScopedLimits(options));
    },
    async setRateLimit(name, rateLimit, options) {
      await connection.operator("queues.limit", { name, rateLimit }, readScopedLimits(options));
    },
  };
}

export function workersOf(connection: Connection): Workers {
  const setCordoned = (cordoned: boolean) => async (id: string, options?: ScopedLimits) => {
    await connection.operator("workers.cordon", { id, cordoned }, readScopedLimits(options));
  };
  return {
    list: (options) => connection.pages("workers.list", {}, readScopedLimits(options)),
    cordon: setCordoned(true),
    uncordon: setCordoned(false),
    restore: async (id, options) => connection.operator("workers.restore", { id }, readScopedLimits(options)),
  };
}

export function eventsOf(connection: Connection): Events {
  return {
    async *list(options = {}) {
      const { namespace, signal, timeout } = validate(eventOptions, options, "options");
      yield* connection.pages("events.list", { since: options.since }, { namespace, signal, timeout });
    },
  };
}
