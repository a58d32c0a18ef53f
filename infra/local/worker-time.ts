import { sqsJson } from "../../shared/protocol/json.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { DEFAULT_DEPLOYMENT, inboxPrefix, workerOfInbox } from "../../shared/protocol/names.ts";
import type { Assignment, Heartbeat, InboxMessage, Report } from "../../shared/protocol/workers.ts";
import { type Call, invoked, type Json, parseJson, type Reply, replyText, type Service } from "./calls.ts";
import { md5, queueName } from "./sqs.ts";
import type { Outgoing, Received } from "./sqs-limits.ts";

/** An assignment that was put into an inbox. Its times are real ones. */
interface Delivery {
  /** How far the runtime's clock was ahead when it was sent. */
  aheadMs: number;
  sentAt: number;
  pickupBy: number;
  reported: boolean;
}

interface KnownWorker {
  heardAt: number;
  deliveries: Map<string, Delivery>;
}

const INBOX = inboxPrefix(DEFAULT_DEPLOYMENT);
const ASSIGNMENT_TIMES = ["readyAt", "pickupBy", "notBefore", "deadline"] as const;
/** A delivery is remembered this long past its pickup time, by when the worker either holds it or never will. */
const PICKUP_MARGIN_MS = 5 * SECOND;

/**
 * Keeps workers in real time while the control plane's clock is ahead, by converting the times of the worker protocol
 * as they pass. No worker sees its clock jump, whatever its language or process.
 */
export class WorkerTime {
  readonly #aheadMs: () => number;
  readonly #workers = new Map<string, KnownWorker>();

  constructor(aheadMs: () => number) {
    this.#aheadMs = aheadMs;
  }

  /** The ids of the workers that have called within the last `ms` of real time. */
  heardWithin(ms: number): string[] {
    return [...this.#workers].filter(([, { heardAt }]) => Date.now() - heardAt < ms).map(([id]) => id);
  }

  /** Whether a run that was assigned within the last `ms` of real time has yet to report its outcome. */
  hasRunYoungerThan(ms: number): boolean {
    const deliveries = [...this.#workers.values()].flatMap(({ deliveries }) => [...deliveries.values()]);
    return deliveries.some(({ reported, sentAt }) => !reported && Date.now() - sentAt < ms);
  }

  aroundLambda(next: Service): Service {
    return async (call) => {
      const request =
        invoked(call)?.id === "census" ? (parseJson(String(call.input.Payload)) as Json | null) : undefined;
      const args = request?.args as Partial<Report> | undefined;
      if (typeof args?.worker !== "string") return next(call);

      const heartbeat = args.heartbeat && this.#heartbeatForControlPlane(args.worker, args.heartbeat);
      const input = () => ({ ...call.input, Payload: JSON.stringify({ ...request, args: { ...args, heartbeat } }) });
      const reply = await next(heartbeat === args.heartbeat ? call : { ...call, input: input() });
      const answer = parseJson(replyText(reply)) as { ok?: boolean; value: Json } | null;
      if (!answer?.ok) return reply;
      if (request?.op === "deregister" || answer.value.status === "expired") this.#workers.delete(args.worker);
      else this.#heard(args.worker, args.outcomes);
      if (typeof answer.value.now !== "number") return reply;
      const value = { ...answer.value, now: answer.value.now - this.#aheadMs() };
      return { ...reply, body: JSON.stringify({ ...answer, value }) };
    };
  }

  aroundSqs(next: Service): Service {
    return async (call) => {
      const queue = queueName(call.input.QueueUrl);
      if (!queue.startsWith(INBOX)) return next(call);
      const worker = workerOfInbox(queue);
      if (call.action === "DeleteQueue") this.#workers.delete(worker);
      if (call.action.startsWith("SendMessage")) this.#noteDeliveries(worker, call);
      const reply = await next(call);
      return call.action === "ReceiveMessage" && this.#aheadMs() > 0 ? this.#inRealTime(worker, reply) : reply;
    };
  }

  #worker(id: string): KnownWorker {
    const worker = this.#workers.get(id) ?? { heardAt: 0, deliveries: new Map() };
    this.#workers.set(id, worker);
    return worker;
  }

  #heard(id: string, outcomes: Report["outcomes"] = []): void {
    const worker = this.#worker(id);
    worker.heardAt = Date.now();
    for (const { token } of outcomes) {
      const delivery = worker.deliveries.get(token);
      if (delivery) delivery.reported = true;
    }
  }

  #noteDeliveries(worker: string, { input }: Call): void {
    const aheadMs = this.#aheadMs();
    const { deliveries } = this.#worker(worker);
    for (const { MessageBody } of (input.Entries ?? [input]) as Outgoing[]) {
      for (const { token, pickupBy } of assignmentsIn(MessageBody)) {
        deliveries.set(token, { aheadMs, sentAt: Date.now(), pickupBy: pickupBy - aheadMs, reported: false });
      }
    }
  }

  #inRealTime(worker: string, reply: Reply): Reply {
    const convert = (assignment: Assignment) => {
      const aheadMs = this.#workers.get(worker)?.deliveries.get(assignment.token)?.aheadMs ?? this.#aheadMs();
      const times = ASSIGNMENT_TIMES.map((name) => [name, assignment[name] && assignment[name] - aheadMs]);
      return { ...assignment, ...Object.fromEntries(times) };
    };
    const Messages = ((reply.body as Json).Messages as Received[] | undefined)?.map((message) => {
      const assignments = assignmentsIn(message.Body).map(convert);
      if (assignments.length === 0) return message;
      const Body = sqsJson({ ...JSON.parse(message.Body), assignments });
      return { ...message, Body, MD5OfBody: md5(Body) };
    });
    return Messages ? { ...reply, body: { Messages } } : reply;
  }

  /**
   * To the control plane, a run that was assigned before the clock last moved looks overdue. So it is left out of the
   * heartbeat, which is then dated too early to disown anything. The worker still enforces the run's timeouts.
   */
  #heartbeatForControlPlane(worker: string, heartbeat: Heartbeat): Heartbeat {
    const { holding, asOf } = heartbeat;
    // The census function says what is wrong with a malformed one.
    if (!Array.isArray(holding) || typeof asOf !== "number") return heartbeat;
    const aheadMs = this.#aheadMs();
    const deliveries = this.#workers.get(worker)?.deliveries ?? new Map<string, Delivery>();
    const held = new Set(holding);
    for (const [token, { pickupBy, reported }] of deliveries) {
      if (!held.has(token) && (reported || asOf > pickupBy + PICKUP_MARGIN_MS)) deliveries.delete(token);
    }
    if (aheadMs === 0) return heartbeat;
    const isRecent = (token: string) => deliveries.get(token)?.aheadMs === aheadMs;
    const allRecent = [...holding, ...deliveries.keys()].every(isRecent);
    return { ...heartbeat, holding: holding.filter(isRecent), asOf: allRecent ? asOf + aheadMs : 0 };
  }
}

function assignmentsIn(body: string): Assignment[] {
  const message = parseJson(body) as InboxMessage | null | undefined;
  return message?.type === "assign" ? message.assignments : [];
}
