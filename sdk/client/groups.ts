import type { GroupDescription, GroupLimits } from "../../shared/protocol/groups.ts";
import type { Connection } from "../connection/connection.ts";
import { readScopedLimits, type ScopedLimits } from "./call-limits.ts";

export interface Groups {
  /** The group's limits, and what runs and waits in it. A key that is not in use describes as empty. */
  describe(key: string, options?: ScopedLimits): Promise<GroupDescription>;
  /** The groups that have tasks waiting. The listing may lag by a moment. */
  list(options?: ScopedLimits): AsyncIterable<GroupDescription>;
  /** Starts none of the group's tasks. Submits are accepted and wait, and what is running goes on. */
  pause(key: string, options?: ScopedLimits): Promise<void>;
  resume(key: string, options?: ScopedLimits): Promise<void>;
  /** Overrides the limits that tasks are submitted with, until it is given `null`. */
  setLimits(key: string, limits: GroupLimits | null, options?: ScopedLimits): Promise<void>;
}

export function groupsOf(connection: Connection): Groups {
  const setPaused = (paused: boolean) => async (key: string, options?: ScopedLimits) => {
    await connection.operator("groups.pause", { key, paused }, readScopedLimits(options));
  };
  return {
    describe: async (key, options) => connection.operator("groups.describe", { key }, readScopedLimits(options)),
    list: (options) => connection.pages("groups.list", {}, readScopedLimits(options)),
    pause: setPaused(true),
    resume: setPaused(false),
    async setLimits(key, limits, options) {
      await connection.operator("groups.limit", { key, limits }, readScopedLimits(options));
    },
  };
}
