import type { Context } from "../../context.ts";
import { inParallel } from "../../parallel.ts";
import { createQueue, deleteQueue, isMissingQueue, listQueues, sendToQueue } from "../../private-queues.ts";
import { MINUTE } from "../../protocol/limits.ts";
import { namespaceDigest, replyPrefix } from "../../protocol/names.ts";
import type { News, ReplyMessage, ReplyQueue } from "../../protocol/replies.ts";
import { WIRE_VERSION } from "../../protocol/versions.ts";
import { LISTENER, listenerKey } from "./listeners.store.ts";

const LEASE_MS = 15 * MINUTE;
/** A client abandons a poll whenever its last wait ends, and SQS may still give that poll a message. It must hide none. */
const VISIBILITY_SECONDS = 0;

/** The name follows from the namespace, so that news of a task can reach only a queue of its own namespace. */
function queueOf(ctx: Context, namespace: string, listener: string): string {
  return replyPrefix(ctx.platform.resources.deployment, namespaceDigest(namespace)) + listener;
}

/** The lease is written first, so that a queue without one is a stray. The client waits for the queue to be ready. */
export async function listen(ctx: Context, namespace: string, listener: string): Promise<ReplyQueue> {
  const name = queueOf(ctx, namespace, listener);
  await ctx.table.putAll(LISTENER, [{ key: listenerKey(name), doc: { until: ctx.now() + LEASE_MS } }]);
  const url = await createQueue(ctx.platform, name, VISIBILITY_SECONDS);
  return { url, readyInMs: ctx.platform.resources.inboxReadyMs, leaseMs: LEASE_MS };
}

/** Never throws, since the listener's next poll makes up for news that is lost. */
export async function sendNews(ctx: Context, namespace: string, listener: string, news: News[]): Promise<void> {
  const message: ReplyMessage = { v: WIRE_VERSION, news };
  await sendToQueue(ctx.platform, queueOf(ctx, namespace, listener), message).catch((error: unknown) => {
    if (!isMissingQueue(error)) ctx.fault("Could not send news to a waiting client; it will poll", error);
  });
}

/** Deletes the reply queues whose leases have lapsed. */
export async function reapReplyQueues(ctx: Context): Promise<void> {
  const names = await listQueues(ctx.platform, replyPrefix(ctx.platform.resources.deployment));
  const leases = await ctx.table.getMany(LISTENER, names.map(listenerKey));
  const lapsed = names.filter((_, index) => (leases[index]?.doc.until ?? 0) < ctx.now());
  await inParallel(lapsed, async (name) => {
    if (!ctx.hasTime()) throw new Error("there was no time to delete every lapsed reply queue");
    await deleteQueue(ctx.platform, name);
  });
}
