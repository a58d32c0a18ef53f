// Our trouble is nobody else's fault. So an invocation that meets some records it, and a worker's silence is held against
// it, or against the tasks that wait for it, only when there has been none.

import { InvokeCommand } from "@aws-sdk/client-lambda";
import { SQSServiceException } from "@aws-sdk/client-sqs";
import type { Context } from "../context.ts";
import type { Platform } from "../platform.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { SECOND } from "../protocol/limits.ts";
import { functionName } from "../protocol/names.ts";
import { WIRE_VERSION } from "../protocol/versions.ts";
import type { Trouble } from "../table/trouble.store.ts";
import { readTrouble, saveTrouble } from "../table/trouble.store.ts";

/** Trouble that lasts is recorded this often by the whole deployment, so that it adds few writes to a throttled table. */
const RECORD_EVERY_MS = { throttledAt: 20 * SECOND, cutOffAt: 5 * SECOND };

/** Records the trouble that an invocation has met, unless somebody just has. */
export async function recordTrouble(ctx: Context): Promise<void> {
  const { table, memory } = ctx;
  const now = ctx.now();
  const met: Record<keyof Trouble, boolean> = { throttledAt: table.requests.wasThrottled, cutOffAt: ctx.wasCutOff };
  const newsTo = (known: Trouble) =>
    (["throttledAt", "cutOffAt"] as const).filter((sort) => met[sort] && now - known[sort] >= RECORD_EVERY_MS[sort]);
  if (newsTo(memory.trouble).length === 0 || !ctx.hasTime(1)) return;

  memory.trouble = await readTrouble(table);
  const news = newsTo(memory.trouble);
  if (news.length === 0) return;
  if (news.includes("throttledAt")) ctx.log.warn("DynamoDB is throttling the table");
  await saveTrouble(table, Object.fromEntries(news.map((sort) => [sort, now])));
}

/** Throws unless the function that takes heartbeats answers, and can read the table. */
async function pingCensus(platform: Platform): Promise<void> {
  const client = await platform.lambda();
  const command = new InvokeCommand({
    FunctionName: functionName(platform.resources.deployment, "census"),
    Payload: JSON.stringify({ v: WIRE_VERSION, op: "ping" }),
  });
  const { FunctionError, Payload } = await client.send(command);
  const answer = Payload?.transformToString() ?? "null";
  if (FunctionError || JSON.parse(answer)?.ok !== true) throw new Error(`the census function answered ${answer}`);
}

/** Whether a worker could be heard now, and could have been heard and reached throughout the last lease. */
export async function isInTouch(ctx: Context): Promise<boolean> {
  const isAnswering = await ctx.attempt("reach the census function", () => pingCensus(ctx.platform));
  if (!isAnswering) {
    ctx.wasCutOff = true;
    return false;
  }
  const { cutOffAt } = await readTrouble(ctx.table);
  return ctx.now() - cutOffAt >= ctx.config.workerLease + RECORD_EVERY_MS.cutOffAt;
}

/** Notes a failure to send to an inbox, unless SQS refused that one inbox, which must not excuse every other worker. */
export function noteFailedSend(ctx: Context, error: unknown): void {
  const isRefusal =
    error instanceof SQSServiceException && error.$fault === "client" && !error.name.includes("Throttl");
  ctx.wasCutOff ||= !isRefusal;
}

/** Awaits the answer to a worker. Unless that one request was at fault, a failure means that workers are not being heard. */
export function listening<Answer>(ctx: Context, answer: Promise<Answer>): Promise<Answer> {
  return answer.catch((error: unknown) => {
    const isRefusal = error instanceof TaskberthError || (error as Error).name === "ValidationException";
    ctx.wasCutOff ||= !isRefusal;
    throw error;
  });
}
