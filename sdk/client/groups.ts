import { fields, flag } from "../../shared/protocol/fields.ts";
import type { GroupDescription, GroupLimits } from "../../shared/protocol/groups.ts";
import { validate } from "../../shared/protocol/validate.ts";
import type { Connection } from "../connection/connection.ts";
import { scopeFields } from "../connection/target.ts";
import { limitFields, readScopedLimits, type ScopedLimits } from "./call-limits.ts";

export interface Groups {
  /** The group's limits, and what runs and waits in it. A key that is not in use describes as empty. */
  describe(key: string, options?: ScopedLimits): Promise<GroupDescription>;
  /** The groups that have tasks waiting and, with `all`, any that is paused or overridden. It may lag by a moment. */
  list(options?: { all?: boolean } & ScopedLimits): AsyncIterable<GroupDescription>;
  /** Starts none of the group's tasks. Submits are accepted and wait, and what is running goes on. */
  pause(key: string, options?: ScopedLimits): Promise<void>;
  resume(key: string, options?: ScopedLimits): Promise<void>;
  /** Overrides the limits that tasks are submitted with, until it is given `null`. */
  setLimits(key: string, limits: GroupLimits | null, options?: ScopedLimits): Promise<void>;
}

const listOptions = fields({ all: flag.optional(), ...scopeFields, ...limitFields });

export function groupsOf(connection: Connection): Groups {
  const setPaused = (paused: boolean) => async (key: string, options?: ScopedLimits) => {
    await connection.operator("groups.pause", { key, paused }, readScopedLimits(options));
  };
  return {
    describe: async (key, options) => connection.operator("groups.describe", { key }, readScopedLimits(options)),
    list(options = {}) {
      const { all, ...limits } = validate(listOptions, options, "options");
      return connection.pages("groups.list", { all }, limits);
    },
    pause: setPaused(true),
    resume: setPaused(false),
    async setLimits(key, limits, options) {
      await connection.operator("groups.limit", { key, limits }, readScopedLimits(options));
    },
  };
}
