import type { Duration } from "../../shared/protocol/duration.ts";
import { fields } from "../../shared/protocol/fields.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import { type ScheduleDescription, scheduleDefinition } from "../../shared/protocol/schedules.ts";
import type { JobOptions } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import type { Activities, ActivityInput } from "../activities/activities.ts";
import type { CallOptions, Connection } from "../connection/connection.ts";
import { type Scope, scopeFields } from "../connection/target.ts";
import { pack } from "../payloads/parcel.ts";
import { type CallLimits, readLimits, readScopedLimits, type ScopedLimits } from "./call-limits.ts";
import { readStanding, withPackedCleanup } from "./description.ts";
import { Task } from "./task.ts";
import type { Results } from "./waiting/results.ts";

interface ScheduleSettings extends JobOptions, Scope {
  name: string;
  /** Five-field Unix cron, or a macro such as `@daily`. */
  cron: string;
  /** An IANA zone; default UTC. */
  timeZone?: string;
  queue: string;
  /** Default true. */
  enabled?: boolean;
  /** With `skip`, an occurrence is skipped while an earlier run is unfinished. Default `allow`. */
  overlap?: "allow" | "skip";
  /** Replays missed occurrences that are no older than this, 100 at most. Unset, only the latest one starts. */
  catchUp?: Duration;
  /** How often an occurrence that could not be started is tried again; default 30 s. */
  redriveInterval?: Duration;
}

export type ScheduleRequest<A = Activities> = ScheduleSettings & ActivityInput<A>;

export interface Schedules<A = Activities> {
  /**
   * Creates a schedule, or replaces its definition and keeps its pause and history.
   *
   * @example
   * await client.schedules.put({ name: "nightly", cron: "30 2 * * *", queue: "render", activity: "report" });
   */
  put(request: ScheduleRequest<A>, options?: CallLimits): Promise<ScheduleDescription>;
  list(options?: ScopedLimits): AsyncIterable<ScheduleDescription>;
  /** The definition, the next times, and the recent runs and skips. */
  describe(name: string, options?: ScopedLimits): Promise<ScheduleDescription>;
  /** Starts nothing until `resume`, across deploys. The times in between are not made up for. */
  pause(name: string, options?: ScopedLimits): Promise<void>;
  resume(name: string, options?: ScopedLimits): Promise<void>;
  /** Starts a run now, whatever the pause and the overlap policy. */
  trigger(name: string, options?: ScopedLimits): Promise<Task>;
  /** Leaves its tasks alone, and succeeds where there is no such schedule. */
  delete(name: string, options?: ScopedLimits): Promise<void>;
}

const scheduleRequest = fields({ ...scheduleDefinition.shape, ...scopeFields });

export function schedulesOf<A>(connection: Connection, results: Results): Schedules<A> {
  const setPaused = (paused: boolean) => async (name: string, options?: ScopedLimits) => {
    await connection.operator("schedules.pause", { name, paused }, readScopedLimits(options));
  };
  return {
    async put(request, options) {
      const { namespace, input, ...definition } = validate(scheduleRequest, withPackedCleanup(request), "schedule");
      const parcel = pack(input, "input", connection.random);
      const put = (scoped: CallOptions) =>
        connection.operator("schedules.put", { ...definition, input: parcel.wire }, scoped);
      return readStanding(
        await connection.bucket.sending([parcel], { ...readLimits(options), namespace }, put),
        connection.reader,
      );
    },
    async *list(options) {
      for await (const sent of connection.pages("schedules.list", {}, readScopedLimits(options)))
        yield readStanding(sent, connection.reader);
    },
    describe: async (name, options) =>
      readStanding(
        await connection.operator("schedules.describe", { name }, readScopedLimits(options)),
        connection.reader,
      ),
    pause: setPaused(true),
    resume: setPaused(false),
    async trigger(name, options) {
      const { namespace = connection.namespace, ...limits } = readScopedLimits(options);
      const requestId = randomId(connection.random);
      const { id } = await connection.operator("schedules.trigger", { name, requestId }, { ...limits, namespace });
      return new Task(connection, results, { id, namespace, created: true });
    },
    async delete(name, options) {
      await connection.operator("schedules.delete", { name }, readScopedLimits(options));
    },
  };
}
