import type { SetAsideMessage } from "../../shared/protocol/intake.ts";
import type { Connection } from "../connection/connection.ts";
import { type CallLimits, readLimits } from "./call-limits.ts";
import { Task } from "./task.ts";
import type { Results } from "./waiting/results.ts";

/** The messages from the intake queue that were invalid or refused, in every namespace. */
export interface Intake {
  /** Oldest first, each with its cause and the start of its body. */
  list(options?: CallLimits): AsyncIterable<SetAsideMessage>;
  /** One message, with the whole of its body. */
  describe(id: string, options?: CallLimits): Promise<SetAsideMessage>;
  /** Submits the message again. If it is refused again, this throws the refusal and the message stays. */
  replay(id: string, options?: CallLimits): Promise<Task>;
  /** Succeeds where there is no such message. */
  delete(id: string, options?: CallLimits): Promise<void>;
}

export function intakeOf(connection: Connection, results: Results): Intake {
  return {
    list: (options) => connection.pages("intake.list", {}, readLimits(options)),
    describe: async (id, options) => connection.operator("intake.describe", { id }, readLimits(options)),
    replay: async (id, options) =>
      new Task(connection, results, await connection.operator("intake.replay", { id }, readLimits(options))),
    async delete(id, options) {
      await connection.operator("intake.delete", { id }, readLimits(options));
    },
  };
}
