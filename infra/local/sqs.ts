import { createHash } from "node:crypto";
import { buildApp } from "fauxqs";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { ACCOUNT, type Call, type Json, REGION, type Reply, refusal, type Service } from "./calls.ts";
import type { Emulator } from "./dynamodb.ts";
import type { MessageAttribute, Outgoing, Received } from "./sqs-limits.ts";

/** A message that is to keep an id given to it earlier. */
export interface Identified extends Outgoing {
  MessageId?: string;
}

/**
 * fauxqs refuses characters beyond U+FFFF, which SQS takes, and chooses every id itself. It stores attributes
 * unread, so such a message travels inside this one, and is unpacked on receipt.
 */
const CARRIER = "taskberth.local";
type Carrier = MessageAttribute & { body?: string; id?: string };

export const queueUrl = (endpoint: string, name: string): string => `${endpoint}/${ACCOUNT}/${name}`;
export const queueArn = (name: string): string => `arn:aws:sqs:${REGION}:${ACCOUNT}:${name}`;
export const queueName = (url: unknown): string => String(url).replace(/^.*\//, "");

export const md5 = (text: string) => createHash("md5").update(text).digest("hex");

/** SQS on fauxqs, in memory and without a socket. A queue is known by the last part of its URL alone. */
export async function openSqs(endpoint: string): Promise<Emulator> {
  const app = buildApp({ logger: false, defaultRegion: REGION });
  await app.ready();
  const deletedAt = new Map<string, number>();
  let closed = false;

  async function ask(action: string, input: Json): Promise<Reply & { body: Json }> {
    if (closed) return { status: 503, body: { __type: "ServiceUnavailable", message: "The runtime has stopped." } };
    const QueueUrl = input.QueueUrl && queueUrl(`http://sqs.${REGION}.localhost`, queueName(input.QueueUrl));
    const response = await app.inject({
      method: "POST",
      url: "/",
      headers: { host: "localhost", "content-type": "application/x-amz-json-1.0", "x-amz-target": action },
      payload: JSON.stringify({ ...input, QueueUrl }),
    });
    const body = response.json<Json>();
    if (body.QueueUrl) body.QueueUrl = queueUrl(endpoint, queueName(body.QueueUrl));
    return { status: response.statusCode, body };
  }

  /** fauxqs ends every long poll of a queue when one message comes; those left empty-handed go on waiting. */
  async function receive({ input, signal }: Call): Promise<Reply> {
    const until = Date.now() + Number(input.WaitTimeSeconds ?? 0) * SECOND;
    const names = input.MessageAttributeNames as string[] | undefined;
    const request: Json = { ...input, MessageAttributeNames: [...(names ?? []), CARRIER] };
    for (;;) {
      const reply = await ask("ReceiveMessage", request);
      const messages = reply.body.Messages as Received[] | undefined;
      if (messages) return { ...reply, body: { Messages: messages.map(unpack) } };
      const leftMs = until - Date.now();
      if (reply.status !== 200 || leftMs < 5 || signal?.aborted) return reply;
      request.WaitTimeSeconds = leftMs / SECOND;
    }
  }

  async function list(input: Json): Promise<Reply> {
    const { body } = await ask("ListQueues", { QueueNamePrefix: input.QueueNamePrefix });
    const after = String(input.NextToken ?? "");
    const names = ((body.QueueUrls ?? []) as string[]).map(queueName).filter((name) => name > after);
    const page = names.sort().slice(0, Number(input.MaxResults ?? 1000));
    const QueueUrls = page.length > 0 ? page.map((name) => queueUrl(endpoint, name)) : undefined;
    const NextToken = input.MaxResults && page.length < names.length ? page.at(-1) : undefined;
    return { status: 200, body: { QueueUrls, NextToken } };
  }

  const serve: Service = async (call) => {
    const { action, input } = call;
    switch (action) {
      case "ReceiveMessage":
        return receive(call);
      case "ListQueues":
        return list(input);
      case "SendMessage": {
        const message = input as unknown as Identified;
        const reply = await ask(action, { ...pack(message) });
        return reply.status === 200 ? { ...reply, body: receipt(message, reply.body) } : reply;
      }
      case "SendMessageBatch": {
        const entries = input.Entries as Identified[];
        const reply = await ask(action, { ...input, Entries: entries.map(pack) });
        const sent = (reply.body.Successful ?? []) as Json[];
        reply.body.Successful &&= entries.flatMap((entry) =>
          sent.filter(({ Id }) => Id === entry.Id).map((answer) => receipt(entry, answer)),
        );
        return reply;
      }
      case "CreateQueue":
        if (Date.now() - (deletedAt.get(String(input.QueueName)) ?? 0) >= MINUTE) return ask(action, input);
        return refusal("QueueDeletedRecently", "Wait 60 seconds after deleting a queue before reusing its name.");
      case "DeleteQueue": {
        const reply = await ask(action, input);
        for (const [name, at] of deletedAt) if (Date.now() - at >= MINUTE) deletedAt.delete(name);
        if (reply.status === 200) deletedAt.set(queueName(input.QueueUrl), Date.now());
        return reply;
      }
      default:
        return ask(action, input);
    }
  };

  return {
    serve,
    async close() {
      // Closing alone would miss a long poll that is still on its way in, and leave its timers running.
      const { body } = await ask("ListQueues", {});
      await Promise.all(((body.QueueUrls ?? []) as string[]).map((QueueUrl) => ask("DeleteQueue", { QueueUrl })));
      closed = true;
      await app.close();
    },
  };
}

function pack(message: Identified): Outgoing {
  const { MessageBody: body, MessageId: id } = message;
  if (!id && !/[\ud800-\udfff]/.test(body)) return message;
  const carrier: Carrier = { DataType: "String", StringValue: "-", body, id };
  return { ...message, MessageBody: "-", MessageAttributes: { ...message.MessageAttributes, [CARRIER]: carrier } };
}

function receipt(message: Identified, answer: Json): Json {
  return {
    Id: answer.Id,
    MessageId: message.MessageId ?? answer.MessageId,
    MD5OfMessageBody: md5(message.MessageBody),
  };
}

function unpack(message: Received): Received {
  const { [CARRIER]: carrier, ...attributes } = (message.MessageAttributes ?? {}) as Record<string, Carrier>;
  if (!carrier?.body) return message;
  return {
    MessageId: carrier.id ?? message.MessageId,
    ReceiptHandle: message.ReceiptHandle,
    Body: carrier.body,
    MD5OfBody: md5(carrier.body),
    Attributes: message.Attributes,
    MessageAttributes: Object.keys(attributes).length > 0 ? attributes : undefined,
  };
}
