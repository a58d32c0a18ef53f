import * as z from "zod";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { quote, trim } from "../../shared/protocol/text.ts";

const TIMEOUT_MS = 10 * SECOND;

/** The agent gives a `failure` with status 200, so only a `protection` means that the request took effect. */
const agentAnswer = z.object({
  protection: z.object({ ProtectionEnabled: z.boolean() }).nullish(),
  failure: z.object({ Reason: z.string() }).nullish(),
  error: z.object({ Code: z.string(), Message: z.string().nullish() }).nullish(),
});

/** Has the container agent protect this ECS task from scale-in for `minutes`. Zero releases it. */
export async function setProtection(agentUri: string, minutes: number): Promise<void> {
  const wanted = minutes > 0;
  const refusal = (why: string, options: { cause?: unknown; details?: { reason?: string } }) => {
    const message = wanted
      ? `ECS did not protect this worker from scale-in (${trim(why, 500)}). Work goes on, and the worker will ask again.`
      : `ECS did not release this worker's protection from scale-in (${trim(why, 500)}).`;
    return new TaskberthError("SCALE_IN_PROTECTION_FAILED", message, { retryable: true, ...options });
  };

  let answer: z.output<typeof agentAnswer>;
  try {
    const response = await fetch(`${agentUri}/task-protection/v1/state`, {
      method: "PUT",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ ProtectionEnabled: wanted, ExpiresInMinutes: minutes || undefined }),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    answer = agentAnswer.parse(await response.json());
  } catch (cause) {
    throw refusal(`no usable answer from the agent at ${quote(agentUri)}: ${String(cause)}`, { cause });
  }
  const { protection, failure, error } = answer;
  if (protection?.ProtectionEnabled === wanted) return;
  const why = error ? `${error.Code}: ${error.Message}` : (failure?.Reason ?? "the agent gave no reason");
  throw refusal(why, { details: failure ? { reason: failure.Reason } : {} });
}

/** Whether ECS refused because the service has more protected tasks than it wants. */
export const tellsOfSurplus = (error: TaskberthError): boolean => error.details.reason === "DEPLOYMENT_BLOCKED";
