import type { Actor } from "./actor.ts";

export type Service = "dynamodb" | "sqs" | "lambda" | "events" | "s3";

/** What can go wrong with one attempt at a call. */
export type Fault =
  /** Not applied, and answered with a 500. */
  | "fail"
  | "throttle"
  /** Applied, but the connection breaks before the answer. */
  | "loseReply"
  /** Applied, and then the caller dies. */
  | "die"
  /** A batch is only partly done, or a page comes short or empty. Other calls are not affected. */
  | "partial"
  /** The caller stalls for so long just before the call. */
  | { stallMs: number }
  /** The connection breaks at once, and the call is applied so much later, perhaps after its own resend. */
  | { lateMs: number };

export interface Reply {
  status: number;
  body: string;
  headers?: Record<string, string>;
}

/** An answer with an error code, thrown by a service. */
export class Refusal {
  constructor(
    readonly code: string,
    readonly message: string,
    readonly status = 400,
  ) {}

  get reply(): Reply {
    const { code, message, status } = this;
    return { status, body: JSON.stringify({ __type: code, message }), headers: { "x-amzn-errortype": code } };
  }
}

/** One attempt at an AWS call, as it was on the wire. */
export class Call {
  fault: Fault | undefined;
  reply: Reply | undefined;
  /** When the service had it, and when the caller had the answer. */
  arrivedAt: number | undefined;
  answeredAt: number | undefined;

  constructor(
    readonly actor: Actor,
    readonly service: Service,
    /** As AWS names it: `UpdateItem`, `SendMessage`, `Invoke`. */
    readonly operation: string,
    readonly body: string,
    /** For an `Invoke`. */
    readonly functionName: string | undefined,
    readonly sentAt: number,
    /** The attempt that this one repeats. */
    readonly retryOf: Call | undefined,
  ) {}

  get role() {
    return this.actor.role;
  }

  /** The request's JSON; for an `Invoke`, its payload. */
  get request() {
    return JSON.parse(this.body);
  }

  get response() {
    return this.reply?.body && this.service !== "s3" ? JSON.parse(this.reply.body) : undefined;
  }

  /** The AWS error code that it was answered with. */
  get error(): string | undefined {
    return this.reply?.headers?.["x-amzn-errortype"];
  }

  /** The item, partition, queue or operation that it is about. */
  get subject(): string {
    const request = this.request;
    if (this.service === "lambda") return `${this.functionName} ${request?.op}`;
    if (this.service === "s3") return request.Key;
    const key = request.Key ?? request.Item;
    if (key) return `${key.pk?.S} ${key.sk?.S}`;
    if (this.operation === "Query") {
      const values = Object.values<object>(request.ExpressionAttributeValues ?? {}).flatMap(Object.values);
      return `${request.IndexName ?? "table"} ${values.join(" ")}`;
    }
    return request.QueueUrl?.split("/").at(-1) ?? request.QueueName ?? "";
  }

  toString(): string {
    const time = new Date(this.arrivedAt ?? this.sentAt).toISOString().slice(11, 23);
    const fault = this.fault ? ` FAULT ${JSON.stringify(this.fault)}` : "";
    const error = this.error ? ` -> ${this.error}` : "";
    return `${time} ${this.actor.name} ${this.operation} ${this.subject}${error}${fault}`;
  }
}
