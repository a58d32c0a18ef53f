import { ACCOUNT, REGION } from "../../../infra/local/calls.ts";
import type { Platform } from "../../../shared/platform.ts";
import { SECOND } from "../../../shared/protocol/limits.ts";
import { FUNCTIONS, type FunctionId, functionName } from "../../../shared/protocol/names.ts";
import { WIRING } from "../../../shared/wiring.ts";
import type { Actor } from "./actor.ts";
import { type Call, Refusal, type Reply } from "./call.ts";
import type { Timeline } from "./timeline.ts";

type Handler = (event: unknown, context: object) => Promise<unknown>;
export type Handlers = Record<FunctionId, (platform: Platform) => Handler>;

export interface Invocation {
  function: FunctionId;
  /** The container, whose calls between the two times are this invocation's. */
  actor: Actor;
  /** As JSON. */
  event: string;
  startedAt: number;
  endedAt?: number;
  outcome?: "returned" | "threw" | "died" | "timedOut";
  /** What it returned or threw. */
  result?: unknown;
}

interface Container {
  actor: Actor;
  handler: Handler;
}

const MAX_PAYLOAD_BYTES = 6 * 1024 * 1024;

/** Lambda: one invocation to a container, warm containers reused, and frozen while they are idle. */
export class Functions {
  readonly invocations: Invocation[] = [];
  /** Told of every invocation that ends. */
  readonly watchers = new Set<(invocation: Invocation) => void>();
  /** How many invocations are under way. */
  running = 0;
  #idle = new Map<FunctionId, Container[]>();

  constructor(
    private readonly deployment: string,
    private readonly timeline: Timeline,
    private readonly coldStart: (id: FunctionId) => Container,
    readonly isDown: (id: FunctionId) => boolean,
  ) {}

  /** From now on every function starts cold. Invocations under way finish in their old containers. */
  recycle(): void {
    this.#idle = new Map();
  }

  invoke(id: FunctionId, event: string, ended: (invocation: Invocation) => void, alias?: string): void {
    const { timeline } = this;
    const idle = this.#idle.get(id) ?? [];
    this.#idle.set(id, idle);
    let container = idle.pop();
    while (container?.actor.state === "dead") container = idle.pop();
    container ??= this.coldStart(id);
    const { actor, handler } = container;
    const invocation: Invocation = { function: id, actor, event, startedAt: timeline.now };
    this.invocations.push(invocation);
    this.running++;

    const end = (outcome: Invocation["outcome"], result?: unknown) => {
      if (invocation.outcome) return;
      Object.assign(invocation, { outcome, result, endedAt: timeline.now });
      timeout.cancel();
      if (outcome === "timedOut") actor.kill();
      actor.freeze();
      idle.push(container);
      this.running--;
      for (const watch of this.watchers) watch(invocation);
      ended(invocation);
    };
    const deadline = timeline.now + WIRING[id].timeoutSeconds * SECOND;
    const timeout = timeline.after(deadline - timeline.now, () => end("timedOut"));
    actor.onDeath = () => end("died");
    actor.thaw();
    const context = {
      awsRequestId: `request-${this.invocations.length}`,
      functionName: functionName(this.deployment, id),
      invokedFunctionArn: `arn:aws:lambda:${REGION}:${ACCOUNT}:function:${functionName(this.deployment, id, alias)}`,
      getRemainingTimeInMillis: () => deadline - timeline.now,
    };
    handler(JSON.parse(event), context).then(
      (result) => end("returned", result),
      (error) => end("threw", error),
    );
  }

  serve(call: Call, answer: (reply: Reply) => void): void {
    if (call.operation !== "Invoke") throw new Error(`The test world's Lambda has no ${call.operation}.`);
    const [name, alias] = String(call.functionName).split(":");
    const id = FUNCTIONS.find((candidate) => functionName(this.deployment, candidate) === name);
    if (!id) throw new Refusal("ResourceNotFoundException", `Function not found: ${call.functionName}`, 404);
    if (this.isDown(id)) throw new Refusal("TooManyRequestsException", "Rate exceeded.", 429);
    if (Buffer.byteLength(call.body) > MAX_PAYLOAD_BYTES) {
      throw new Refusal("RequestTooLargeException", "The request is over 6 MB.", 413);
    }
    const ended = ({ outcome, result }: Invocation) => {
      const body = outcome === "returned" ? JSON.stringify(result ?? null) : "";
      if (body && Buffer.byteLength(body) <= MAX_PAYLOAD_BYTES) return answer({ status: 200, body });
      const errorMessage = body ? "The response is over 6 MB." : String(result ?? outcome);
      answer({ status: 200, body: JSON.stringify({ errorMessage }), headers: { "x-amz-function-error": "Unhandled" } });
    };
    this.invoke(id, call.body, ended, alias);
  }
}
