import type { Ledger } from "./meter.ts";
import { dollars } from "./prices.ts";

export interface Row {
  measure: string;
  result: string;
  target?: string;
  met?: boolean;
}

/** Three significant digits, or a whole number. */
export const figure = (value: number): string =>
  (Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3))).toLocaleString("en-US", {
    maximumFractionDigits: 4,
  });

export const money = (value: number): string => `$${value.toFixed(2)}`;

export const milliseconds = (ms: number): string => `${figure(ms)} ms`;
export const ratio = (value: number): string => `${value.toFixed(2)} times`;
export const percent = (value: number): string => `${(100 * value).toFixed(1)}%`;

export const atMost = (measure: string, value: number, limit: number, show = figure): Row => ({
  measure,
  result: show(value),
  target: `at most ${show(limit)}`,
  met: value <= limit,
});

/** A Markdown table, aligned so that it also reads in a terminal. */
export function table(head: string[], rows: string[][]): string {
  const widths = head.map((_, column) => Math.max(3, ...[head, ...rows].map((row) => row[column].length)));
  const line = (cells: string[]) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |`;
  return [head, widths.map((width) => "-".repeat(width)), ...rows].map(line).join("\n");
}

const withTargets = (rows: Row[]): string =>
  table(
    ["measure", "result", "target"],
    rows.map(({ measure, result, target = "", met }) => [
      measure,
      result,
      met === false ? `${target}: **missed**` : target,
    ]),
  );

/** The terminal shows each result beside its target. */
export const forTerminal = (found: string | Row[]): string => (typeof found === "string" ? found : withTargets(found));

export function forPage(found: string | Row[]): string {
  if (typeof found === "string") return found;
  const cells = found.map(({ measure, result }) => [measure, result]);
  return table(["measure", "result"], cells);
}

/** A ledger by kind of call, dearest first. Counts are divided by `per`, and dollars multiplied by `scale`. */
export function breakdown(title: string, ledger: Ledger, per: number, scale: number): string {
  const columns = {
    requests: "requests",
    writeUnits: "write units",
    readUnits: "read units",
    invocations: "invokes",
    lostWrites: "lost writes",
  };
  const lines = [...ledger].sort(([, a], [, b]) => dollars(b) - dollars(a));
  const shown = lines.filter(([, usage]) => dollars(usage) >= dollars(ledger.total) / 500);
  return table(
    [title, ...Object.values(columns), "dollars"],
    [...shown, ["total", ledger.total] as const].map(([label, usage]) => [
      label,
      ...Object.keys(columns).map((what) => (usage[what] ? figure(usage[what] / per) : "")),
      (dollars(usage) * scale).toFixed(3),
    ]),
  );
}

/** A run's usage by function, by AWS action, by kind of item, and by all three. Dollars are for a million times that. */
export function profile(title: string, { ledger, tasks }: { ledger: Ledger; tasks?: number }): string[] {
  const views = {
    function: ledger.by("who"),
    action: ledger.by("action"),
    "kind of item": ledger.by("subject"),
    call: ledger,
  };
  const per = tasks ?? 1;
  const tables = Object.entries(views).map(([name, view]) => breakdown(`by ${name}`, view, per, 1e6 / per));
  return [`### ${title}: ${tasks ? `for each of ${figure(tasks)} tasks` : "in all"}`, ...tables];
}

export interface Findings {
  /** What the performance page shows: finished tables, or rows of results. */
  tables: (string | Row[])[];
  /** Breakdowns, for the terminal only. */
  details?: string[];
}

export interface Measured {
  rows: Row[];
  /** What the rows were worked out from, by title. A run without `tasks` is profiled as a whole. */
  runs: Record<string, Parameters<typeof profile>[1]>;
}

/** Runs the named measures of a section, one after another. */
export async function measureEach(
  names: string[],
  run: (name: string) => Promise<Measured>,
  profiled: boolean,
): Promise<Findings> {
  const rows: Row[] = [];
  const details: string[] = [];
  for (const name of names) {
    console.error(`Measuring ${name}`);
    const measured = await run(name);
    rows.push(...measured.rows);
    if (profiled) details.push(...Object.entries(measured.runs).flatMap(([title, one]) => profile(title, one)));
  }
  return { tables: [rows], details };
}
