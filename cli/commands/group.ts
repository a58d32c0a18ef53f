import type { GroupDescription } from "../../shared/protocol/groups.ts";
import { quote } from "../../shared/protocol/text.ts";
import { lookAround } from "../explain/survey.ts";
import { Tracer } from "../explain/tracer.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { badUsage } from "../output/failure.ts";
import { answerListing } from "../output/listing.ts";
import { record, table } from "../output/table.ts";
import { atLevel, findingsView } from "../output/views.ts";
import { count, groupLimits, names, span } from "../output/words.ts";

export async function list(cli: Invocation, { all, limit }: { all?: boolean; limit?: number }): Promise<void> {
  const listing = (await cli.client()).groups.list({ all });
  await answerListing(cli.terminal, { noun: all ? "group" : "waiting group", limit }, listing, (groups) =>
    table(groups, {
      GROUP: ({ key }) => key,
      STATE: ({ paused }) => (paused ? atLevel("held", "paused") : atLevel("fine", "active")),
      WAITING: ({ waiting, estimated }) => (estimated ? `~${waiting}` : waiting),
      OLDEST: ({ waiting, oldestWaitMs }) => (waiting > 0 ? span(oldestWaitMs) : null),
      RUNNING: ({ running }) => running,
      PERMITS: ({ permits }) => permits,
      LIMITS: limitsInForce,
    }),
  );
}

export async function describe(cli: Invocation, key: string): Promise<void> {
  const client = await cli.client();
  const group = await client.groups.describe(key);
  const { waiting, holders } = group;
  const isExplained = waiting > 0 && !cli.terminal.json;
  const tracer = isExplained ? new Tracer(client, await lookAround(client, cli.target)) : undefined;
  const findings = tracer ? [await tracer.explainGroup(group)] : [];
  cli.terminal.answer(group, [
    ...record({
      Group: `${key}${group.paused ? " (paused)" : isIdle(group) ? " (idle)" : ""}`,
      Limits: limitsInForce(group),
      Waiting: `${group.estimated ? "about " : ""}${count(waiting, "task")}`,
      Running: count(group.running, "task"),
      Permits: holders.length > 0 ? `${group.permits}, held by ${names(holders)}` : null,
      Turn: group.turn,
    }),
    ...findingsView(findings, cli.terminal.width),
  ]);
}

export async function pause(cli: Invocation, key: string): Promise<void> {
  const { groups } = await cli.client();
  warnIfUnused(cli, await groups.describe(key));
  await groups.pause(key);
  cli.terminal.answer({ key, paused: true }, [`${quote(key)} is paused. Running tasks go on, and new ones wait.`]);
}

export async function resume(cli: Invocation, key: string): Promise<void> {
  const { groups } = await cli.client();
  warnIfUnused(cli, await groups.describe(key));
  await groups.resume(key);
  cli.terminal.answer({ key, paused: false }, [`${quote(key)} is resumed.`]);
}

export async function limit(
  cli: Invocation,
  key: string,
  { concurrency, rate, burst, clear }: { concurrency?: number; rate?: number; burst?: number; clear?: boolean },
): Promise<void> {
  if (burst !== undefined && rate === undefined) throw badUsage("--burst goes with --rate.");
  const hasLimit = concurrency !== undefined || rate !== undefined;
  if (hasLimit === (clear === true)) throw badUsage("Give either --concurrency or --rate or both, or --clear.");
  const { groups } = await cli.client();
  const before = await groups.describe(key);
  warnIfUnused(cli, before);
  const rateLimit = rate === undefined ? undefined : { perSecond: rate, burst };
  await groups.setLimits(key, clear ? null : { concurrency, rateLimit });

  const group = await groups.describe(key);
  const lifted = {
    concurrency: group.concurrency ? null : before.concurrency,
    rateLimit: rateLimit ? null : before.rateLimit,
  };
  if (!clear && groupLimits(lifted)) {
    cli.terminal.note(
      `warning: an override replaces both limits, so this one no longer holds: ${groupLimits(lifted)}.`,
    );
  }
  if (group.ordered && (concurrency ?? 1) > 1) {
    cli.terminal.note(`warning: ${quote(key)} is ordered, so it still runs one task at a time.`);
  }
  cli.terminal.answer(
    { key, concurrency: group.concurrency, rateLimit: group.rateLimit, overridden: group.overridden },
    [`The limits of ${quote(key)}: ${limitsInForce(group)}.`],
  );
}

function limitsInForce(group: GroupDescription): string {
  const limits = groupLimits(group);
  if (!limits) return "those of the next task submitted";
  return group.overridden ? `${limits}, by an override` : limits;
}

const isIdle = ({ waiting, permits, turn }: GroupDescription) => waiting === 0 && permits === 0 && turn === null;

/** A group may be set up ahead of its tasks, so an unused key is no error. But it may be a typo. */
function warnIfUnused(cli: Invocation, group: GroupDescription): void {
  if (!isIdle(group) || group.paused || group.overridden) return;
  cli.terminal.note(`warning: no task runs or waits in the group ${quote(group.key)}. Check its spelling.`);
}
