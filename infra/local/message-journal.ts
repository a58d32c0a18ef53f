import { randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { SECOND } from "../../shared/protocol/limits.ts";
import { type Call, demand, type Json, type Reply, type Service } from "./calls.ts";
import { type Identified, queueName } from "./sqs.ts";
import type { Outgoing, Received } from "./sqs-limits.ts";

interface Entry {
  queue: string;
  sentAt: number;
  message: Identified;
}

export interface Journal {
  serve: Service;
  /** Sends again, under their old ids, the messages that an earlier run left undeleted. */
  replay(): Promise<void>;
}

/** Keeps each message of the named queues in a file of its own, from before it is sent until it is deleted. */
export function journalMessages(next: Service, folder: string, queues: string[]): Journal {
  mkdirSync(folder, { recursive: true });
  /** By message id: its queue, and the only receipt handle that can still delete it. */
  const kept = new Map<string, { queue: string; handle?: string }>();
  const idOfHandle = new Map<string, string>();
  const file = (id: string) => join(folder, `${id}.json`);

  function keep(queue: string, outgoing: Outgoing): Identified & { MessageId: string } {
    const message = { ...outgoing, MessageId: randomUUID() };
    const draft = join(folder, "draft");
    writeFileSync(draft, JSON.stringify({ queue, sentAt: Date.now(), message } satisfies Entry));
    renameSync(draft, file(message.MessageId));
    kept.set(message.MessageId, { queue });
    return message;
  }

  function forget(id: string | undefined): void {
    if (!id) return;
    rmSync(file(id), { force: true });
    idOfHandle.delete(kept.get(id)?.handle ?? "");
    kept.delete(id);
  }

  async function send(call: Call, queue: string): Promise<Reply> {
    const single = call.action === "SendMessage";
    const messages = ((single ? [call.input] : call.input.Entries) as Outgoing[]).map((entry) => keep(queue, entry));
    const reply = await next({ ...call, input: { ...call.input, ...(single ? messages[0] : { Entries: messages }) } });
    const sent = (single ? [reply.body] : ((reply.body as Json).Successful ?? [])) as Json[];
    for (const { MessageId } of messages) if (!sent.some((one) => one.MessageId === MessageId)) forget(MessageId);
    return reply;
  }

  const serve: Service = async (call) => {
    const { action, input } = call;
    const queue = queueName(input.QueueUrl);
    if (!queues.includes(queue)) return next(call);
    if (action.startsWith("SendMessage")) return send(call, queue);

    const reply = await next(call);
    if (reply.status !== 200) return reply;
    if (action === "ReceiveMessage") {
      for (const { MessageId, ReceiptHandle } of ((reply.body as Json).Messages ?? []) as Received[]) {
        idOfHandle.delete(kept.get(MessageId)?.handle ?? "");
        idOfHandle.set(ReceiptHandle, MessageId);
        kept.set(MessageId, { queue, handle: ReceiptHandle });
      }
    } else if (action.startsWith("DeleteMessage")) {
      for (const { ReceiptHandle } of (input.Entries ?? [input]) as Received[]) forget(idOfHandle.get(ReceiptHandle));
    } else if (action === "PurgeQueue") {
      for (const [id, message] of kept) if (message.queue === queue) forget(id);
    }
    return reply;
  };

  async function replay(): Promise<void> {
    const entries = readdirSync(folder)
      .filter((name) => name.endsWith(".json"))
      .map((name) => JSON.parse(readFileSync(join(folder, name), "utf8")) as Entry);
    for (const { queue, sentAt, message } of entries.sort((a, b) => a.sentAt - b.sentAt)) {
      const DelaySeconds = Math.max(0, Math.ceil((message.DelaySeconds ?? 0) - (Date.now() - sentAt) / SECOND));
      const input = { ...message, QueueUrl: queue, DelaySeconds };
      kept.set(String(message.MessageId), { queue });
      await demand(next, { service: "sqs", action: "SendMessage", input, caller: "runtime" });
    }
  }

  return { serve, replay };
}
