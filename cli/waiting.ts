import type { Client } from "../sdk/index.ts";
import { systemClock } from "../shared/protocol/clock.ts";
import { TaskberthError } from "../shared/protocol/errors.ts";
import { taskId } from "../shared/protocol/fields.ts";
import { SECOND } from "../shared/protocol/limits.ts";
import { quote } from "../shared/protocol/text.ts";
import { validate } from "../shared/protocol/validate.ts";
import { commandWriter } from "./explain/finding.ts";
import { Failure } from "./failure.ts";
import type { Invocation } from "./invocation.ts";
import { safeJson, styled, type Text } from "./output/text.ts";

/** Waits for a task's result. A task's own failure is never taken for bad usage, whatever its code. */
export async function awaitResult(cli: Invocation, id: string, timeout: string | undefined): Promise<unknown> {
  validate(taskId, id, "task id");
  const client = await cli.client();
  try {
    return await whileWatching(cli, client, id, client.task(id).result({ timeout }));
  } catch (error) {
    if (!(error instanceof TaskberthError)) throw error;
    throw new Failure({ ...error.toJSON(), details: { id, ...error.details } });
  }
}

/** Until `waiting` settles, says why the task is parked whenever that changes, so that no wait is silent. */
export async function whileWatching<Value>(
  cli: Invocation,
  client: Client,
  id: string,
  waiting: Promise<Value>,
): Promise<Value> {
  const settled = new AbortController();
  async function watch(): Promise<void> {
    let told: string | undefined;
    for (let pause = SECOND; !settled.signal.aborted; pause = Math.min(2 * pause, 15 * SECOND)) {
      await systemClock.sleep(pause, settled.signal);
      if (settled.signal.aborted) return;
      // The wait itself reports whatever stops this from being read.
      const task = await client
        .task(id)
        .describe()
        .catch(() => undefined);
      if (task?.reason && task.reason !== told && !settled.signal.aborted) {
        const ask = styled("cyan", commandWriter(cli.target)("why", [id]));
        cli.terminal.note([`${quote(id)} is waiting: ${task.reason}. Ask why: `, ask]);
        told = task.reason;
      }
    }
  }
  void watch();
  return waiting.finally(() => settled.abort());
}

export function resultView(value: unknown): Text[] {
  return value === undefined ? [] : safeJson(value).split("\n");
}
