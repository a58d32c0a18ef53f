import type { SetAsideMessage } from "../shared/protocol/intake.ts";
import type { Results } from "./client/results.ts";
import { Task } from "./client/task.ts";
import type { Connection } from "./connection.ts";

/** The messages from the intake queue that were invalid or refused, in every namespace. */
export interface Intake {
  /** Oldest first, each with its cause and the start of its body. */
  list(): AsyncIterable<SetAsideMessage>;
  /** One message, with the whole of its body. */
  describe(id: string): Promise<SetAsideMessage>;
  /** Submits the message again. If it is refused again, this throws the refusal and the message stays. */
  replay(id: string): Promise<Task>;
  /** Succeeds where there is no such message. */
  delete(id: string): Promise<void>;
}

export function intakeOf(connection: Connection, results: Results): Intake {
  return {
    list: () => connection.pages("intake.list", {}),
    describe: (id) => connection.operator("intake.describe", { id }),
    replay: async (id) => new Task(connection, results, await connection.operator("intake.replay", { id })),
    async delete(id) {
      await connection.operator("intake.delete", { id });
    },
  };
}
