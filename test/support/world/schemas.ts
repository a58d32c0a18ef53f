import { deepStrictEqual } from "node:assert";
import type * as z from "zod";
import { producerApi, workerApi } from "../../../shared/protocol/api.ts";
import { inboxPrefix, replyPrefix } from "../../../shared/protocol/names.ts";
import { answer } from "../../../shared/protocol/operation.ts";
import { replyMessage } from "../../../shared/protocol/replies.ts";
import { inboxMessage } from "../../../shared/protocol/workers.ts";
import type { Deployment } from "./deployment.ts";

const APIS = { submit: producerApi, census: workerApi };

/** Fails a test in which an answer to a producer or a worker, or a message to either, departs from its schema. */
export function holdToSchemas({ functions, network, resources }: Deployment, fail: (error: Error) => void): void {
  function check(schema: z.ZodType, sent: unknown, subject: string): void {
    try {
      // Parsing drops a field that the schema lacks, so the two then differ.
      deepStrictEqual(sent, schema.parse(sent));
    } catch (error) {
      fail(new Error(`${subject} departs from its schema: ${error.message}`));
    }
  }

  functions.watchers.add(({ function: id, event, outcome, result }) => {
    if (!(id in APIS) || outcome !== "returned") return;
    const sent = JSON.parse(JSON.stringify(result));
    check(answer, sent, `An answer of ${id}`);
    if (!sent.ok) return;
    const { op } = JSON.parse(event);
    check(APIS[id][op].value, sent.value, `The answer to ${op}`);
  });

  network.interceptors.add((call) => {
    if (call.operation !== "SendMessage" || !call.actor.isFunction) return;
    const { QueueUrl, MessageBody } = call.request;
    const isTo = (prefix) => QueueUrl.includes(prefix(resources.deployment));
    if (isTo(inboxPrefix)) check(inboxMessage, JSON.parse(MessageBody), "An inbox message");
    if (isTo(replyPrefix)) check(replyMessage, JSON.parse(MessageBody), "A reply message");
  });
}
