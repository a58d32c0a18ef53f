import { REGION } from "../../../infra/local/calls.ts";
import { MINUTE, SECOND } from "../../../shared/protocol/limits.ts";
import type { FunctionId } from "../../../shared/protocol/names.ts";
import { EVENT_SOURCE_WIRING, TICK } from "../../../shared/wiring.ts";
import type { Conditions } from "./conditions.ts";
import type { Functions } from "./functions.ts";
import type { Message, Queue } from "./queue.ts";
import { queueArn, systemAttributes } from "./sqs.ts";
import type { Timeline } from "./timeline.ts";

/** Where an event source starts; the world does not scale it up. */
const CONCURRENCY = 5;

interface Parts {
  timeline: Timeline;
  conditions: Conditions;
  functions: Functions;
}

/** An SQS event source. A batch that its function cannot take stays in flight until its visibility timeout. */
export function feed(
  id: FunctionId,
  queue: Queue,
  { timeline, conditions, functions }: Parts,
  sqsIsDown: () => boolean,
) {
  let busy = 0;
  let polling = false;
  const poll = (after = conditions.latency("sqs")) => {
    if (polling || busy === CONCURRENCY || queue.visibleCount === 0) return;
    polling = true;
    timeline.after(after, () => {
      polling = false;
      if (sqsIsDown()) return poll(5 * SECOND);
      const batch = queue.take(EVENT_SOURCE_WIRING.batchSize);
      if (batch.length > 0 && !functions.isDown(id)) deliver(batch);
      poll();
    });
  };
  const deliver = (batch: Message[]) => {
    busy++;
    const event = { Records: batch.map((message) => sqsRecord(queue.name, message)) };
    functions.invoke(id, JSON.stringify(event), ({ outcome, result }) => {
      busy--;
      const failed = result?.batchItemFailures?.map((failure) => failure.itemIdentifier) ?? [];
      const understood = failed.every((failedId) => batch.some((message) => message.id === failedId));
      if (outcome === "returned" && understood && !sqsIsDown()) {
        for (const message of batch) if (!failed.includes(message.id)) queue.delete(message.receipt as string);
      }
      poll();
    });
  };
  queue.onVisible = () => poll();
}

export function sqsRecord(queueName: string, message: Message) {
  const attributes = Object.entries(message.attributes ?? {}).map(([name, { DataType, StringValue }]) => [
    name,
    { dataType: DataType, stringValue: StringValue },
  ]);
  return {
    messageId: message.id,
    receiptHandle: message.receipt,
    body: message.body,
    attributes: systemAttributes(message),
    messageAttributes: Object.fromEntries(attributes),
    eventSource: "aws:sqs",
    eventSourceARN: queueArn(queueName),
    awsRegion: REGION,
  };
}

/** The scheduler. A tick that cannot be delivered is dropped, and minutes that were skipped have none. */
export function tickEveryMinute(id: FunctionId, { timeline, conditions, functions }: Parts, isDown: () => boolean) {
  const tick = () => {
    if (!isDown() && !functions.isDown(id)) functions.invoke(id, JSON.stringify(TICK), () => {});
  };
  const plan = () => {
    const elapsed = timeline.now % MINUTE;
    for (const offset of conditions.ticks()) timeline.after(offset - elapsed, tick);
    timeline.after(MINUTE - elapsed, plan);
  };
  plan();
}
