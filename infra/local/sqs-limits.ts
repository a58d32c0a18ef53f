import { sumOf } from "../../shared/protocol/collections.ts";
import { type Json, type Reply, refusal, type Service } from "./calls.ts";

export interface MessageAttribute {
  DataType: string;
  StringValue?: string;
  BinaryValue?: string;
}

/** The input of SendMessage, or one entry of SendMessageBatch. */
export interface Outgoing {
  Id?: string;
  MessageBody: string;
  DelaySeconds?: number;
  MessageAttributes?: Record<string, MessageAttribute>;
}

export interface Received {
  MessageId: string;
  ReceiptHandle: string;
  Body: string;
  MD5OfBody: string;
  Attributes?: Record<string, string>;
  MessageAttributes?: Record<string, MessageAttribute>;
}

type Violation = [code: string, message: string];

const MESSAGE_BYTES = 1024 * 1024;
const BATCH_ENTRIES = 10;
const NAME = /^[\w-]{1,80}$/;
const FORBIDDEN_CHARACTER = /[^\t\n\r\u0020-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/u;
const RANGES = {
  DelaySeconds: [0, 900],
  VisibilityTimeout: [0, 43_200],
  WaitTimeSeconds: [0, 20],
  MaxNumberOfMessages: [1, 10],
  MaxResults: [1, 1000],
} as const;

/** The size by which SQS limits and bills a message. */
export function messageBytes({ MessageBody, MessageAttributes }: Outgoing): number {
  let bytes = Buffer.byteLength(String(MessageBody));
  for (const [name, { DataType, StringValue = "", BinaryValue = "" }] of Object.entries(MessageAttributes ?? {})) {
    bytes += Buffer.byteLength(name + DataType + StringValue) + Buffer.byteLength(BinaryValue, "base64");
  }
  return bytes;
}

function rangeViolation(input: Json): Violation | undefined {
  for (const [name, [min, max]] of Object.entries(RANGES)) {
    const value = input[name] ?? min;
    if (Number.isInteger(value) && Number(value) >= min && Number(value) <= max) continue;
    return ["InvalidParameterValue", `Value ${value} for parameter ${name} is invalid: it must be ${min} to ${max}.`];
  }
  return undefined;
}

export function messageViolation(message: Outgoing): Violation | undefined {
  if (typeof message.MessageBody !== "string" || message.MessageBody === "") {
    return ["MissingParameter", "The request must contain the parameter MessageBody."];
  }
  const forbidden = FORBIDDEN_CHARACTER.exec(message.MessageBody)?.[0].charCodeAt(0).toString(16).toUpperCase();
  if (forbidden) return ["InvalidMessageContents", `The message body holds the invalid character #x${forbidden}.`];
  if (messageBytes(message) > MESSAGE_BYTES) {
    return ["InvalidParameterValue", `A message must be at most ${MESSAGE_BYTES} bytes.`];
  }
  if (Object.keys(message.MessageAttributes ?? {}).length > 10) {
    return ["InvalidParameterValue", "A message can have at most 10 attributes."];
  }
  return rangeViolation({ DelaySeconds: message.DelaySeconds });
}

function batchViolation(action: string, entries: Outgoing[]): Violation | undefined {
  if (!Array.isArray(entries) || entries.length === 0) return ["EmptyBatchRequest", "The batch has no entries."];
  if (entries.length > BATCH_ENTRIES) {
    return ["TooManyEntriesInBatchRequest", `A batch can have at most ${BATCH_ENTRIES} entries.`];
  }
  const ids = entries.map((entry) => entry?.Id ?? "");
  if (!ids.every((id) => NAME.test(id))) {
    return ["InvalidBatchEntryId", "An entry's id must be 1 to 80 letters, digits, hyphens and underscores."];
  }
  if (new Set(ids).size < ids.length) return ["BatchEntryIdsNotDistinct", "Two entries have the same id."];
  if (action === "SendMessageBatch" && sumOf(entries, messageBytes) > MESSAGE_BYTES) {
    return ["BatchRequestTooLong", `A batch must be at most ${MESSAGE_BYTES} bytes.`];
  }
  return undefined;
}

export function requestViolation(action: string, input: Json): Violation | undefined {
  if (action === "SendMessage") return messageViolation(input as unknown as Outgoing);
  if (action.endsWith("Batch")) return batchViolation(action, input.Entries as Outgoing[]);
  if (action === "CreateQueue" && !NAME.test(String(input.QueueName ?? ""))) {
    return ["InvalidParameterValue", "A queue's name must be 1 to 80 letters, digits, hyphens and underscores."];
  }
  return rangeViolation(input);
}

/** Refuses what SQS refuses. A bad entry of a batch fails alone, in an answer of status 200. */
export function withSqsLimits(next: Service): Service {
  return async (call): Promise<Reply> => {
    const violation = requestViolation(call.action, call.input);
    if (violation) return refusal(...violation);
    if (call.action !== "SendMessageBatch") return next(call);

    const Failed: Json[] = [];
    const Entries = (call.input.Entries as Outgoing[]).filter((entry) => {
      const [Code, Message] = messageViolation(entry) ?? [];
      if (Code) Failed.push({ Id: entry.Id, SenderFault: true, Code, Message });
      return !Code;
    });
    if (Entries.length === 0) return { status: 200, body: { Successful: [], Failed } };
    const reply = await next({ ...call, input: { ...call.input, Entries } });
    if (reply.status !== 200) return reply;
    const body = reply.body as { Failed?: Json[] };
    return { ...reply, body: { ...body, Failed: [...(body.Failed ?? []), ...Failed] } };
  };
}
