import { type Call, type Fault, Refusal, type Reply, type Service } from "./call.ts";
import type { Conditions } from "./conditions.ts";
import type { Timeline } from "./timeline.ts";

/** Serves one call: answers now or later, or throws a `Refusal`. */
export type Server = (call: Call, answer: (reply: Reply) => void) => void;

/** Sees every attempt before it leaves, and may choose a fault for it. */
export type Interceptor = (call: Call) => Fault | undefined;

const FAILURE = new Refusal("InternalServerError", "The service failed.", 500).reply;
const THROTTLED = new Refusal("ThrottlingException", "Rate exceeded.").reply;
const TOO_MANY_INVOKES = new Refusal("TooManyRequestsException", "Rate exceeded.", 429).reply;
const DENIED = new Refusal("AccessDeniedException", "The caller is not authorized.", 403).reply;

/** Carries calls between processes and services, with latency and faults, and keeps a record of them. */
export class Network {
  readonly calls: Call[] = [];
  readonly interceptors = new Set<Interceptor>();

  constructor(
    private readonly timeline: Timeline,
    private readonly conditions: Conditions,
    private readonly servers: Record<Service, Server>,
    private readonly isDown: (service: Service) => boolean,
  ) {}

  /** Settles only while the caller runs. A service does not notice an abort, so an abandoned poll still takes messages. */
  exchange(call: Call, signal?: AbortSignal): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const { actor } = call;
      const abort = () => actor.step(() => reject(Object.assign(new Error("Request aborted"), { name: "AbortError" })));
      if (signal?.aborted) return abort();
      signal?.addEventListener("abort", abort);
      const receive = (reply?: Reply) => {
        signal?.removeEventListener("abort", abort);
        call.answeredAt = this.timeline.now;
        if (reply && call.fault !== "loseReply") resolve(reply);
        else reject(Object.assign(new Error("socket hang up"), { name: "TimeoutError", code: "ECONNRESET" }));
      };
      actor.step(() => this.#send(call, (reply) => actor.step(() => receive(reply))));
    });
  }

  #send(call: Call, receive: (reply?: Reply) => void): void {
    const { timeline, conditions } = this;
    this.calls.push(call);
    for (const intercept of this.interceptors) call.fault ??= intercept(call);
    const answer = (reply: Reply) => {
      call.reply = reply;
      timeline.after(conditions.latency(call.service), () => receive(reply));
    };
    const leave = () => timeline.after(conditions.latency(call.service), () => this.#serve(call, answer));
    const { fault } = call;
    if (typeof fault !== "object") leave();
    else if ("stallMs" in fault) timeline.after(fault.stallMs, () => call.actor.step(leave));
    else {
      timeline.after(conditions.latency(call.service), receive);
      timeline.after(fault.lateMs, () => this.#serve(call, (reply) => Object.assign(call, { reply })));
    }
  }

  #serve(call: Call, answer: (reply: Reply) => void): void {
    call.arrivedAt = this.timeline.now;
    if (call.fault === "fail" || this.isDown(call.service)) answer(FAILURE);
    else if (call.fault === "throttle") answer(call.service === "lambda" ? TOO_MANY_INVOKES : THROTTLED);
    else if (!call.actor.policy(call)) answer(DENIED);
    else {
      try {
        this.servers[call.service](call, answer);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        answer(error.reply);
      }
    }
    if (call.fault === "die") call.actor.kill();
  }
}
