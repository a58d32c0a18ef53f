import { SendMessageCommand } from "@aws-sdk/client-sqs";
import * as z from "zod";
import type { Platform } from "../../platform.ts";
import { name } from "../../protocol/fields.ts";
import { forSqs } from "../../protocol/json.ts";
import { SECOND } from "../../protocol/limits.ts";
import { WIRE_VERSION } from "../../protocol/versions.ts";

/** A submission that is waiting for a drain to end, with the id of the message that first carried it. */
export const waitingSchema = z.object({
  v: z.literal(WIRE_VERSION),
  type: z.literal("waiting"),
  messageId: name,
  since: z.number(),
  task: z.unknown(),
});
export type WaitingSubmission = Omit<z.output<typeof waitingSchema>, "v" | "type" | "task">;

const DELAY_SECONDS = { least: 5, most: 300 };

/** Sends a submission, given as JSON text, round again as a new message, which has all its receives before it. */
export async function sendWaiting(platform: Platform, waiting: WaitingSubmission, task: string): Promise<void> {
  const { sqs, resources, clock } = platform;
  const wrapper = JSON.stringify({ v: WIRE_VERSION, type: "waiting", ...waiting });
  const quarterOfWait = Math.ceil((clock.now() - waiting.since) / 4 / SECOND);
  const command = new SendMessageCommand({
    QueueUrl: resources.queueUrls.intake,
    MessageBody: forSqs(`${wrapper.slice(0, -1)},"task":${task}}`),
    DelaySeconds: Math.min(DELAY_SECONDS.most, Math.max(DELAY_SECONDS.least, quarterOfWait)),
  });
  await sqs.send(command);
}
