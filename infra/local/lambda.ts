import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import type { Context } from "aws-lambda";
import { SECOND } from "../../shared/protocol/limits.ts";
import { DEFAULT_DEPLOYMENT, FUNCTIONS, type FunctionId, functionName } from "../../shared/protocol/names.ts";
import { WIRING } from "../../shared/wiring.ts";
import { ACCOUNT, type Call, invoked, parseJson, REGION, type Reply, refusal, type Service } from "./calls.ts";

export type Handler = (event: unknown, context: Context) => Promise<unknown>;

export interface LambdaOptions {
  /** Makes one execution environment. `ended` aborts when it is shut down, and must cut it off from everything. */
  coldStart(id: FunctionId, ended: AbortSignal): Handler;
  onError(id: FunctionId, error: Error): void;
  timeoutMs?: (id: FunctionId) => number;
}

export interface Lambda {
  serve: Service;
  /** Refuses new invocations, gives those under way a moment, and shuts down every environment. */
  close(): Promise<void>;
}

interface Environment {
  handler: Handler;
  life: AbortController;
}

interface Invocation {
  id: FunctionId;
  alias?: string;
  event: unknown;
}

const PAYLOAD_BYTES = 6 * 1024 * 1024;
const CONCURRENCY = 1000;
const WARM_ENVIRONMENTS = 64;
const CLOSING_GRACE_MS = SECOND;

const named = (name: string, message: string) => Object.assign(new Error(message), { name });

/** Stands in for Lambda's Invoke. As there, an environment takes one invocation at a time and is then kept warm. */
export function createLambda(options: LambdaOptions): Lambda {
  const { coldStart, onError, timeoutMs = (id) => WIRING[id].timeoutSeconds * SECOND } = options;
  const warm = new Map(FUNCTIONS.map((id) => [id, [] as Environment[]]));
  const busy = new Map<AbortController, Promise<unknown>>();
  let closed = false;

  async function run({ id, alias, event }: Invocation, life: AbortController, warmHandler?: Handler): Promise<string> {
    const handler = warmHandler ?? coldStart(id, life.signal);
    const deadline = Date.now() + timeoutMs(id);
    const context = {
      awsRequestId: randomUUID(),
      functionName: functionName(DEFAULT_DEPLOYMENT, id),
      invokedFunctionArn: `arn:aws:lambda:${REGION}:${ACCOUNT}:function:${functionName(DEFAULT_DEPLOYMENT, id, alias)}`,
      getRemainingTimeInMillis: () => Math.max(0, deadline - Date.now()),
    } as Context;
    const timedOut = () => named("Sandbox.Timedout", `Task timed out after ${timeoutMs(id) / SECOND} seconds`);
    const timer = setTimeout(() => life.abort(timedOut()), timeoutMs(id));
    const answer = await untilAborted(life.signal, async () => handler(event, context)).finally(() => {
      clearTimeout(timer);
      const idle = warm.get(id) ?? [];
      if (life.signal.aborted || idle.length >= WARM_ENVIRONMENTS) life.abort();
      else idle.push({ handler, life });
    });
    const text = JSON.stringify(answer ?? null);
    if (Buffer.byteLength(text) <= PAYLOAD_BYTES) return text;
    throw named("Function.ResponseSizeTooLarge", `Response payload size exceeded ${PAYLOAD_BYTES} bytes.`);
  }

  async function invoke(invocation: Invocation): Promise<Reply> {
    const { id } = invocation;
    const { life = new AbortController(), handler } = warm.get(id)?.pop() ?? {};
    setMaxListeners(0, life.signal);
    const running = run(invocation, life, handler);
    busy.set(life, running);
    try {
      return { status: 200, body: await running };
    } catch (cause) {
      const error = cause instanceof Error ? cause : new Error(String(cause));
      if (!closed) onError(id, error);
      const body = { errorType: error.name, errorMessage: error.message };
      return { status: 200, headers: { "x-amz-function-error": "Unhandled" }, body };
    } finally {
      if (busy.get(life) === running) busy.delete(life);
    }
  }

  async function serve(call: Call): Promise<Reply> {
    const { FunctionName, InvocationType, Payload } = call.input as Record<string, string | undefined>;
    const target = invoked(call);
    if (!target) return refusal("ResourceNotFoundException", `Function not found: ${FunctionName}`, 404);
    if (Buffer.byteLength(Payload ?? "") > PAYLOAD_BYTES) {
      return refusal("RequestTooLargeException", `The request must be at most ${PAYLOAD_BYTES} bytes.`, 413);
    }
    const event = parseJson(Payload || "{}");
    if (event === undefined) return refusal("InvalidRequestContentException", "The payload is not JSON.");
    if (InvocationType === "DryRun") return { status: 204, body: "" };
    if (closed) return refusal("ServiceException", "The local runtime is stopping.", 503);
    if (busy.size >= CONCURRENCY) return refusal("TooManyRequestsException", "Rate Exceeded.", 429);
    const reply = invoke({ ...target, event });
    return InvocationType === "Event" ? { status: 202, body: "" } : reply;
  }

  async function close(): Promise<void> {
    closed = true;
    const shutDown = () => {
      for (const life of [...busy.keys(), ...[...warm.values()].flat().map(({ life }) => life)]) life.abort();
    };
    const grace = setTimeout(shutDown, CLOSING_GRACE_MS);
    await Promise.allSettled(busy.values());
    clearTimeout(grace);
    shutDown();
  }

  return { serve, close };
}

function untilAborted<T>(signal: AbortSignal, work: () => Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    signal.addEventListener("abort", abort);
    work()
      .then(resolve, reject)
      .finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Invokes a function for a trigger. Undefined where the invocation failed. */
export async function trigger(
  serve: Service,
  caller: string,
  id: FunctionId,
  event: unknown,
): Promise<{ answer: unknown } | undefined> {
  const input = { FunctionName: functionName(DEFAULT_DEPLOYMENT, id), Payload: JSON.stringify(event) };
  const { status, headers, body } = await serve({ service: "lambda", action: "Invoke", input, caller });
  return status === 200 && !headers?.["x-amz-function-error"] ? { answer: parseJson(String(body)) } : undefined;
}
