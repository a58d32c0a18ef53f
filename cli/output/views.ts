import type { WorkerDescription } from "../../shared/protocol/queues.ts";
import type { ChildCounts } from "../../shared/protocol/tasks.ts";
import { quote, trim } from "../../shared/protocol/text.ts";
import type { Finding, Level } from "../explain/finding.ts";
import type { QueueReport } from "../explain/survey.ts";
import { table } from "./table.ts";
import { bold, dim, type Style, styled, type Text, wrap } from "./text.ts";
import { childProgress, pairsOf, perSecond, relative, span, unfinishedOf, unitsOf } from "./words.ts";

const LEVEL_STYLES: Record<Level, Style> = { stuck: "red", failed: "red", slow: "yellow", held: "cyan", fine: "green" };

export const atLevel = (level: Level, text: Text): Text => styled(LEVEL_STYLES[level], text);

/** Each finding as a paragraph, with a blank line before it. Commands are never wrapped, so that they can be copied. */
export function findingsView(findings: Finding[], width: number): Text[] {
  const indented = (paragraph: string) => wrap(paragraph, width - 2).map((line) => `  ${line}`);
  return findings.flatMap(({ level, reason, namespace, headline, facts, remedies }) => [
    "",
    [
      atLevel(level, bold(level.toUpperCase())),
      "  ",
      atLevel(level, reason),
      namespace ? `  in the namespace ${quote(namespace)}` : "",
    ],
    ...indented(headline).map(bold),
    ...facts.flatMap(indented),
    ...(remedies.length > 0 ? [""] : []),
    ...remedies.flatMap(({ advice, command }) =>
      command ? [...indented(`${advice}:`), ["    ", styled("cyan", command)]] : indented(`${advice}.`),
    ),
  ]);
}

export function queuesTable(reports: QueueReport[]): Text[] {
  return table(reports, {
    QUEUE: ({ queue }) => queue.name,
    STATE: ({ level, reason = "ok" }) => atLevel(level, reason),
    WAITING: ({ queue: { backlog } }) => (backlog.estimated ? `~${backlog.size}` : backlog.size),
    ...(reports.some(({ inGroups }) => inGroups) && {
      "IN GROUPS": ({ inGroups }) => (inGroups?.isPartial ? `${inGroups.size}+` : (inGroups?.size ?? 0)),
    }),
    OLDEST: ({ queue: { backlog } }) => (backlog.size > 0 ? span(backlog.oldestAgeMs) : null),
    RUNNING: ({ queue: { running, concurrency } }) => (concurrency === null ? running : `${running}/${concurrency}`),
    WORKERS: ({ queue }) => queue.workers.length,
    STARTED: ({ queue }) => perSecond(queue.rates.dispatched),
    LIMIT: ({ queue }) => queue.rateLimit && perSecond(queue.rateLimit.perSecond),
  });
}

export function workersTable(workers: WorkerDescription[]): Text[] {
  const levels: Partial<Record<string, Level>> = { active: "fine", unreachable: "stuck", silent: "stuck" };
  const any = (field: keyof WorkerDescription) => workers.some((worker) => worker[field] !== undefined);
  return table(workers, {
    WORKER: ({ id }) => id,
    STATUS: ({ status }) => atLevel(levels[status] ?? "held", status),
    NODE: ({ node }) => node,
    SLOTS: ({ slotsInUse, concurrency }) => `${slotsInUse}/${concurrency}`,
    ...(any("resources") && { RESOURCES: (worker) => unitsOf(worker).join(", ") || null }),
    ...(any("labels") && { LABELS: ({ labels }) => trim(pairsOf(labels).join(", "), 60) || null }),
    ...(any("warmKeys") && { "WARM KEYS": ({ warmKeys = 1 }) => warmKeys }),
    ...(any("quarantined") && {
      "QUARANTINED FOR": ({ quarantined }) =>
        quarantined && atLevel("slow", quarantined.map(({ queue, activity }) => `${activity} on ${queue}`).join(", ")),
    }),
    SEEN: ({ lastSeenAt }) => relative(lastSeenAt, Date.now()),
    QUEUES: ({ queues }) => trim(queues.join(", "), 40),
    ACTIVITIES: ({ activities }) => trim(activities.join(", "), 60),
  });
}

const BAR_WIDTH = 20;

/** A bar that is full only once every child has ended, and the counts in words. */
export function childrenBar(children: ChildCounts): string {
  const share = children.total === 0 ? 1 : 1 - unfinishedOf(children) / children.total;
  return `${"█".repeat(Math.floor(share * BAR_WIDTH)).padEnd(BAR_WIDTH, "░")} ${childProgress(children)}`;
}

/** A titled block, or nothing where it would be empty. */
export function section(title: string, rows: readonly unknown[], lines: Text[]): Text[] {
  return rows.length > 0 ? ["", bold(title), ...lines] : [];
}

export function timeView(time: string | undefined): Text | undefined {
  return time && [time, dim(` (${relative(time, Date.now())})`)];
}
