import type { Client } from "../../sdk/index.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import { nearest, quote } from "../../shared/protocol/text.ts";
import { surveyGroupsOn, surveyGroupWaits } from "../explain/group-survey.ts";
import { lookAround, reportQueue, surveyQueues } from "../explain/survey.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { badUsage } from "../output/failure.ts";
import { historyView } from "../output/history.ts";
import { collect } from "../output/listing.ts";
import { record, table } from "../output/table.ts";
import { findingsView, queuesTable, section, workersTable } from "../output/views.ts";
import { count, perSecond, span } from "../output/words.ts";

export async function list(cli: Invocation): Promise<void> {
  const client = await cli.client();
  const around = await lookAround(client, cli.target);
  const waits = cli.terminal.json ? [] : (await surveyGroupWaits(client, around)).waits;
  const reports = await surveyQueues(client, around, waits);
  const queues = reports.map(({ queue }) => queue);
  cli.terminal.answer(queues, reports.length > 0 ? queuesTable(reports) : ["No queues."]);
}

export async function describe(cli: Invocation, name: string): Promise<void> {
  const client = await cli.client();
  const [queue, around] = await Promise.all([
    client.queues.describe(name),
    lookAround(client, cli.target),
    warnIfUnknown(cli, client, name),
  ]);
  const inGroups = cli.terminal.json ? [] : await surveyGroupsOn(client, name, around);
  const { backlog, rates, workers } = queue;
  const priorities = table(backlog.byPriority, {
    PRIORITY: ({ priority }) => (priority === 0 ? "calls" : String(priority)),
    WAITING: ({ size }) => size,
    OLDEST: ({ size, oldestAgeMs }) => (size > 0 ? span(oldestAgeMs) : null),
  });
  cli.terminal.answer(queue, [
    ...record({
      Queue: `${name} (${queue.declared ? "declared" : "not declared"}${queue.paused ? ", paused" : ""})`,
      Policy: queue.policy,
      Partitions: queue.partitions,
      Concurrency: queue.concurrency === null ? "unset" : `${count(queue.concurrency, "task")} at once`,
      "Rate limit": limitInForce(queue),
      Waiting: `${backlog.estimated ? "about " : ""}${count(backlog.size, "task")}`,
      Running: count(queue.running, "task"),
      "Last minute": `about ${perSecond(rates.added)} added, ${perSecond(rates.dispatched)} started`,
    }),
    ...section("Backlog", backlog.byPriority, priorities),
    ...section("Workers", workers, workersTable(workers)),
    ...findingsView([...reportQueue(queue, around).findings, ...inGroups], cli.terminal.width),
  ]);
}

export async function history(
  cli: Invocation,
  name: string,
  { since, byActivity }: { since?: string; byActivity?: boolean },
): Promise<void> {
  const client = await cli.client();
  const [minutes] = await Promise.all([client.queues.history(name, { since }), warnIfUnknown(cli, client, name)]);
  cli.terminal.answer(minutes, historyView(minutes, { byActivity }));
}

export async function pause(cli: Invocation, name: string): Promise<void> {
  const client = await cli.client();
  await warnIfUnknown(cli, client, name);
  await client.queues.pause(name);
  cli.terminal.answer({ name, paused: true }, [`${quote(name)} is paused. Running tasks go on, and new ones wait.`]);
}

export async function resume(cli: Invocation, name: string): Promise<void> {
  const client = await cli.client();
  await warnIfUnknown(cli, client, name);
  await client.queues.resume(name);
  cli.terminal.answer({ name, paused: false }, [`${quote(name)} is resumed.`]);
}

export async function limit(
  cli: Invocation,
  name: string,
  rate: number | undefined,
  { burst, clear }: { burst?: number; clear?: boolean },
): Promise<void> {
  if (clear ? rate !== undefined || burst !== undefined : rate === undefined) {
    throw badUsage('Give either a rate, as in "queue limit render 10", or --clear.');
  }
  const client = await cli.client();
  await warnIfUnknown(cli, client, name);
  await client.queues.setRateLimit(name, rate === undefined ? null : { perSecond: rate, burst });
  const queue = await client.queues.describe(name);
  cli.terminal.answer({ name, rateLimit: queue.rateLimit }, [
    `The rate limit of ${quote(name)} is ${limitInForce(queue)}.`,
  ]);
}

export async function forget(cli: Invocation, name: string): Promise<void> {
  const client = await cli.client();
  await warnIfUnknown(cli, client, name);
  await client.queues.forget(name);
  cli.terminal.answer({ name, forgotten: true }, [`${quote(name)} is forgotten until it is used again.`]);
}

function limitInForce({ rateLimit }: QueueDescription): string {
  if (!rateLimit) return "unset";
  const source = rateLimit.source === "override" ? "by an override" : "from the configuration";
  return `${perSecond(rateLimit.perSecond)} with a burst of ${rateLimit.burst}, ${source}`;
}

/** A queue may be set up ahead of its first use, so an unknown name is no error. But it is more often a typo. */
async function warnIfUnknown(cli: Invocation, client: Client, name: string): Promise<void> {
  const known = (await collect(client.queues.list())).map((queue) => queue.name);
  if (known.includes(name)) return;
  const hint = known.length > 0 ? ` Did you mean ${quote(nearest(name, known))}?` : "";
  cli.terminal.note(`warning: ${quote(name)} is neither declared nor in use.${hint}`);
}
