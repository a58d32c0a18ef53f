import { type Call, parseJson, type Reply, replyText, type Service } from "../../infra/local/calls.ts";
import { md5, queueName, queueUrl } from "../../infra/local/sqs.ts";
import { sqsJson } from "../../shared/protocol/json.ts";
import { DAY, HOUR } from "../../shared/protocol/limits.ts";
import { DEFAULT_DEPLOYMENT, functionName, inboxPrefix } from "../../shared/protocol/names.ts";
import { breaches, breachesOfCall } from "../support/json-schema.ts";

const CENSUS = functionName(DEFAULT_DEPLOYMENT, "census");
const INBOX = inboxPrefix(DEFAULT_DEPLOYMENT);
/** What `grantWork` allows on an inbox. */
const INBOX_ACTIONS = ["ReceiveMessage", "DeleteMessage", "DeleteMessageBatch"];
/** How far ahead of the worker's own clock the control plane's seems to be. */
const SKEW_MS = DAY;
const ADDED_LATER = { addedLater: { by: "a later release" } };

/** The control plane's time, as the worker is told it. */
export const controlTime = () => Date.now() + SKEW_MS;

/**
 * Stands between a worker and the local runtime. It records and checks what passes, and lets a scenario interfere.
 *
 * It also keeps a slow machine from changing a scenario's course. A delivery may be picked up for hours, and the control
 * plane is not shown what a heartbeat holds, so it neither takes a run back nor times one out.
 */
export class Wire {
  /** The worker's requests, in the order of their arrival. One has an `answer` once the worker has been given it. */
  readonly requests = [];
  /** What the control plane has sent to inboxes. */
  readonly messages = [];
  /** The calls that `failure` has answered. */
  readonly failed: Call[] = [];
  /** Every departure from the protocol so far. */
  readonly breaches: string[] = [];
  /** May answer a call of the worker's, which then goes no further. */
  failure?: (call: Call) => Reply | undefined;
  /** The uploads and downloads of objects, the suite's own among them. */
  readonly transfers: Call[] = [];
  /** May fail a transfer. A signed URL names the runtime, so a transfer does not come by the worker's endpoint. */
  transferFailure?: (call: Call) => Reply | undefined;
  /** May change a request or its answer. If it throws, the connection breaks. */
  rewrite?: (request, forward) => Promise<unknown>;
  /** Chooses messages to keep from the worker. */
  withhold?: (message) => boolean;
  readonly #messageOfReceipt = new Map<string, string>();
  readonly #deleted = new Set<string>();

  /** `leaseMs` is the lease that the worker is told of, and so sets the pace of its heartbeats. */
  constructor(private readonly leaseMs: number) {}

  /** Serves a call of the worker's, which came to `endpoint`. */
  async fromWorker(call: Call, runtime: Service, endpoint: string): Promise<Reply> {
    const isRequest = call.service === "lambda" && call.input.FunctionName === CENSUS;
    if (!isRequest && !INBOX_ACTIONS.includes(call.action)) {
      this.breaches.push(`A worker has no permission for ${call.action} ${call.input.FunctionName ?? ""}`);
    }
    const request = isRequest ? this.#record(parseJson(String(call.input.Payload))) : undefined;
    const failure = this.failure?.(call);
    if (failure) {
      this.failed.push(call);
      return failure;
    }
    if (!request) return this.#serveInbox(call, runtime);

    const forward = async (sent) => {
      const reply = await runtime({ ...call, input: { ...call.input, Payload: JSON.stringify(sent) } });
      if (reply.status !== 200 || reply.headers?.["x-amz-function-error"]) throw new Error(replyText(reply));
      const answer = JSON.parse(replyText(reply));
      this.breaches.push(...breachesOfCall("worker", sent, answer));
      return answer;
    };
    const sent = withoutHolding(request);
    const answer = await (this.rewrite ? this.rewrite(sent, forward) : forward(sent));
    request.answer = answer;
    return { status: 200, body: JSON.stringify(this.#forWorker(answer, endpoint)) };
  }

  /** Serves a call of the control plane's, or a transfer. */
  async fromControlPlane(call: Call, next: Service): Promise<Reply> {
    if (call.service === "s3" && call.caller === "outside") {
      this.transfers.push(call);
      return this.transferFailure?.(call) ?? next(call);
    }
    const { QueueUrl, MessageBody } = call.input;
    const isDelivery = call.action === "SendMessage" && queueName(QueueUrl).startsWith(INBOX);
    if (!isDelivery || call.caller === "suite") return next(call);
    const written = JSON.parse(String(MessageBody));
    this.breaches.push(...breaches("inboxMessage", written));
    const message = { ...written, ...ADDED_LATER, assignments: written.assignments?.map(assignmentForWorker) };
    const isWithheld = this.withhold?.(message);
    this.messages.push(message);
    const reply = isWithheld ? undefined : await next({ ...call, input: { QueueUrl, MessageBody: sqsJson(message) } });
    if (reply && reply.status !== 200) return reply;
    return { status: 200, body: { MessageId: "replaced", MD5OfMessageBody: md5(String(MessageBody)) } };
  }

  hasDeleted(messageId: string): boolean {
    return this.#deleted.has(messageId);
  }

  #record(request) {
    this.breaches.push(...breachesOfCall("worker", request));
    const asOf = request?.args?.heartbeat?.asOf;
    if (Math.abs(asOf - controlTime()) > HOUR) {
      this.breaches.push(`A heartbeat's asOf is ${asOf}, which is not on the control plane's clock.`);
    }
    const recorded = { ...request };
    this.requests.push(recorded);
    return recorded;
  }

  async #serveInbox(call: Call, runtime: Service): Promise<Reply> {
    const reply = await runtime(call);
    const { Messages = [] } = JSON.parse(replyText(reply));
    for (const { ReceiptHandle, MessageId } of Messages) this.#messageOfReceipt.set(ReceiptHandle, MessageId);
    const deletions = call.action.startsWith("Delete") ? (call.input.Entries ?? [call.input]) : [];
    for (const { ReceiptHandle } of deletions) this.#deleted.add(this.#messageOfReceipt.get(ReceiptHandle));
    return reply;
  }

  #forWorker(answer, endpoint: string) {
    if (!answer.ok) return answer;
    const { now, leaseMs, inboxUrl } = answer.value;
    const changes = {
      now: now && now + SKEW_MS,
      leaseMs: leaseMs && this.leaseMs,
      inboxUrl: inboxUrl && queueUrl(endpoint, queueName(inboxUrl)),
    };
    return { ...answer, ...ADDED_LATER, value: { ...answer.value, ...ADDED_LATER, ...changes } };
  }
}

function withoutHolding(request) {
  const heartbeat = request.args?.heartbeat;
  if (!heartbeat) return request;
  return { ...request, args: { ...request.args, heartbeat: { ...heartbeat, holding: [], asOf: 0 } } };
}

function assignmentForWorker(assignment) {
  const { readyAt, pickupBy, notBefore, deadline } = assignment;
  return {
    ...assignment,
    ...ADDED_LATER,
    readyAt: readyAt + SKEW_MS,
    pickupBy: pickupBy + SKEW_MS + 2 * HOUR,
    notBefore: notBefore && notBefore + SKEW_MS,
    deadline: deadline && deadline + SKEW_MS,
  };
}
