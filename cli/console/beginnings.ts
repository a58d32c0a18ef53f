// When each queue's first task came. That tells a new namespace from an idle one, and a new queue's rates from an old one's.
import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import { collect, REQUESTS_AT_ONCE } from "../output/listing.ts";

/** The time of the oldest task that was found, by queue. */
export type Beginnings = Map<string, number>;

/** Adds the queues that are taking tasks in, each once. It stays empty only while the namespace has no task at all. */
export async function readBeginnings(
  client: Client,
  namespace: string | undefined,
  queues: QueueDescription[],
  known: Beginnings,
): Promise<void> {
  async function learn(queue?: string): Promise<void> {
    const [oldest] = await collect(client.tasks.list({ namespace, queue, order: "oldest" }), 1);
    if (oldest) known.set(oldest.queue, Date.parse(oldest.createdAt));
  }
  const unknown = queues.filter(({ name, rates }) => rates.added > 0 && !known.has(name));
  await inParallel(unknown, ({ name }) => learn(name), REQUESTS_AT_ONCE);
  if (known.size === 0) await learn();
}

/**
 * The queue with its rates averaged over a whole minute. The control plane averages over the time since the first task,
 * or since a worker registered, so 30 tasks at once would show as 30 a second and then seem to die away.
 */
export function overWholeMinute(queue: QueueDescription, known: Beginnings, now: number): QueueDescription {
  const shareOfMinute = (since: number) => Math.min(MINUTE, Math.max(SECOND, now - since)) / MINUTE;
  const firstWorkerAt = Math.min(now, ...queue.workers.map(({ registeredAt }) => Date.parse(registeredAt)));
  const added = queue.rates.added * shareOfMinute(known.get(queue.name) ?? now);
  const dispatched = queue.rates.dispatched * shareOfMinute(firstWorkerAt);
  return { ...queue, rates: { added, dispatched } };
}
