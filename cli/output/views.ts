import type { WorkerDescription } from "../../shared/protocol/queues.ts";
import { quote, trim } from "../../shared/protocol/text.ts";
import type { Finding, Level } from "../explain/finding.ts";
import type { QueueReport } from "../explain/survey.ts";
import { table } from "./table.ts";
import { bold, dim, type Style, styled, type Text, wrap } from "./text.ts";
import { perSecond, relative, span } from "./words.ts";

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
    STATE: ({ level, findings }) => atLevel(level, findings[0]?.reason ?? "ok"),
    WAITING: ({ queue: { backlog } }) => (backlog.estimated ? `~${backlog.size}` : backlog.size),
    OLDEST: ({ queue: { backlog } }) => (backlog.size > 0 ? span(backlog.oldestAgeMs) : null),
    RUNNING: ({ queue }) => queue.running,
    WORKERS: ({ queue }) => queue.workers.length,
    STARTED: ({ queue }) => perSecond(queue.rates.dispatched),
    LIMIT: ({ queue }) => queue.rateLimit && perSecond(queue.rateLimit.perSecond),
  });
}

export function workersTable(workers: WorkerDescription[]): Text[] {
  const levels: Partial<Record<string, Level>> = { active: "fine", unreachable: "stuck", silent: "stuck" };
  return table(workers, {
    WORKER: ({ id }) => id,
    STATUS: ({ status }) => atLevel(levels[status] ?? "held", status),
    NODE: ({ node }) => node,
    SLOTS: ({ slotsInUse, concurrency }) => `${slotsInUse}/${concurrency}`,
    SEEN: ({ lastSeenAt }) => relative(lastSeenAt, Date.now()),
    QUEUES: ({ queues }) => trim(queues.join(", "), 40),
    ACTIVITIES: ({ activities }) => trim(activities.join(", "), 60),
  });
}

/** A titled block, or nothing where it would be empty. */
export function section(title: string, rows: readonly unknown[], lines: Text[]): Text[] {
  return rows.length > 0 ? ["", bold(title), ...lines] : [];
}

export function timeView(time: string | undefined): Text | undefined {
  return time && [time, dim(` (${relative(time, Date.now())})`)];
}
