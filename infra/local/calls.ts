import { unescape as percentDecoded } from "node:querystring";
import { FUNCTIONS, type FunctionId } from "../../shared/protocol/names.ts";

export const REGION = "us-east-1";
export const ACCOUNT = "000000000000";

export type Json = Record<string, unknown>;

/** One request to an AWS service, as it is on the wire. */
export interface Call<Input = Json> {
  service: "dynamodb" | "sqs" | "events" | "lambda" | "s3";
  action: string;
  /** The JSON body; for Invoke, `FunctionName`, `InvocationType` and `Payload` as text; for S3, the `Key`. */
  input: Input;
  /** A function's id, a part of the runtime, or "outside" for whatever came through the endpoint. */
  caller: string;
  /** Aborts when the caller has gone. */
  signal?: AbortSignal;
}

export interface Reply {
  status: number;
  headers?: Record<string, string>;
  /** Text is sent as it is. */
  body: Json | string;
}

/** Answers calls. A refusal is a reply, not a rejection. */
export type Service = (call: Call) => Promise<Reply>;

/** An error in the form that the AWS SDK turns into an exception named `code`. */
export function refusal(code: string, message: string, status = 400): Reply {
  return { status, headers: { "x-amzn-errortype": code }, body: { __type: code, message } };
}

export const replyText = ({ body }: Reply): string => (typeof body === "string" ? body : JSON.stringify(body));

export const replyHeaders = (reply: Reply): Record<string, string> => ({
  "content-type": "application/x-amz-json-1.0",
  ...reply.headers,
});

/** Makes a call on the runtime's own behalf, and throws if it is refused. */
export async function demand<Output = Json>(service: Service, call: Call): Promise<Output> {
  const reply = await service(call);
  if (reply.status >= 300) throw new Error(`${call.action} was refused: ${replyText(reply)}`);
  return reply.body as Output;
}

const TARGETS = new Map<string, Call["service"]>([
  ["DynamoDB_20120810", "dynamodb"],
  ["AmazonSQS", "sqs"],
  ["AWSEvents", "events"],
]);

export interface HttpRequest {
  path: string;
  /** With names in lower case. */
  headers: Record<string, string | string[] | undefined>;
  body: string;
}

/** Reads an HTTP request as a call, or gives the refusal of one that is none. */
export function readCall({ path, headers, body }: HttpRequest, caller: string, signal?: AbortSignal): Call | Reply {
  const [, name, query] = /^\/2015-03-31\/functions\/([^/]+)\/invocations(\?.*)?$/.exec(path) ?? [];
  if (name) {
    // An alias is given after the name, or apart from it.
    const alias = new URLSearchParams(query).get("Qualifier");
    const FunctionName = percentDecoded(name) + (alias ? `:${alias}` : "");
    const input = { FunctionName, InvocationType: headers["x-amz-invocation-type"], Payload: body };
    return { service: "lambda", action: "Invoke", input, caller, signal };
  }
  const [target = "", action] = String(headers["x-amz-target"]).split(".");
  const service = TARGETS.get(target);
  if (!service || !action) {
    const message = "This endpoint serves Lambda Invoke, and the JSON protocols of SQS, DynamoDB and EventBridge.";
    return refusal("UnknownOperationException", message, 404);
  }
  const input = parseJson(body);
  if (typeof input !== "object" || input === null || Array.isArray(input)) {
    return refusal("SerializationException", "The request body must be a JSON object.");
  }
  return { service, action, input: input as Json, caller, signal };
}

/** The function that an Invoke names, of whatever deployment, and the alias. Every alias exists here. */
export function invoked({ input }: Call): { id: FunctionId; alias?: string } | undefined {
  const name = String(input.FunctionName).replace(/^.*:function:/, "");
  const [bare = "", alias] = name.split(":");
  const id = FUNCTIONS.find((candidate) => bare.endsWith(`-${candidate}`));
  return id && { id, alias };
}

/** Undefined where the text is not JSON. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
