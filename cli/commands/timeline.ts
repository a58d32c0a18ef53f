import { isoTime } from "../../shared/protocol/clock.ts";
import { sumOf, upTo } from "../../shared/protocol/collections.ts";
import { describeDuration } from "../../shared/protocol/duration.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { record, table } from "../output/table.ts";
import { bold, dim, type Style, styled, type Text } from "../output/text.ts";
import { outlineOf } from "../tasks/job-tree.ts";
import { type Phase, type Span, type Timeline, type Total, timelineOf } from "../tasks/timeline.ts";
import { type JobFlags, noteIfCutShort, readJobOf } from "./tree.ts";

const BAR_WIDTH = 40;

/** Each phase has a mark of its own, so that the picture needs no colour. */
const MARKS: Record<Phase, { mark: string; style: Style }> = {
  delayed: { mark: "·", style: "dim" },
  waiting: { mark: "░", style: "yellow" },
  running: { mark: "█", style: "green" },
  "backing off": { mark: "x", style: "red" },
  sleeping: { mark: "z", style: "cyan" },
  suspended: { mark: "─", style: "cyan" },
  ended: { mark: "_", style: "dim" },
  unknown: { mark: "?", style: "dim" },
};

const markOf = (phase: Phase): Text => styled(MARKS[phase].style, MARKS[phase].mark);

export async function timeline(cli: Invocation, id: string, flags: JobFlags): Promise<void> {
  const { root, job } = await readJobOf(cli, id, flags);
  // The tasks' times are the deployment's, whose clock may differ from this machine's.
  const { now } = await (await cli.client()).status();
  const drawn = timelineOf(job.tasks, outlineOf(job, id, flags.all), Date.parse(now));
  const { from, to, totals } = drawn;
  cli.terminal.answer({ root, whole: job.isWhole, ...drawn }, [
    ...record({
      Job: root,
      Submitted: isoTime(from),
      Time: `${describeDuration(to - from)}${totals.length > 0 ? `: ${inWords(totals)}` : ""}`,
    }),
    "",
    ...draw(drawn, id),
    "",
    legendOf(drawn),
  ]);
  noteIfCutShort(cli, job, flags);
}

const inWords = (totals: Total[]) => totals.map(({ phase, ms }) => `${phase} ${describeDuration(ms)}`).join(", ");

/** Each cell shows the phase that took the most of it, so that even the shortest task has one. */
function barOf(spans: Span[], { from, to }: Timeline): Text {
  const cellMs = (to - from) / BAR_WIDTH;
  return upTo(BAR_WIDTH).map((cell) => {
    const start = from + cell * cellMs;
    const overlap = (span: Span) => Math.min(span.to, start + cellMs) - Math.max(span.from, start);
    const inCell = spans.filter((span) => overlap(span) > 0);
    const share = ({ phase }: Span) => sumOf(inCell, (span) => (span.phase === phase ? overlap(span) : 0));
    const [most] = inCell.toSorted((a, b) => share(b) - share(a));
    return most ? markOf(most.phase) : " ";
  });
}

/** The sentences on gaps stand outside the table, where they do not widen its first column. */
function draw(drawn: Timeline, focus: string): Text[] {
  const indent = (depth: number) => "  ".repeat(depth);
  const tasks = drawn.rows.filter((row) => "id" in row);
  const [heading = "", ...lines] = table(tasks, {
    TASK: ({ id, depth }) => [indent(depth), id === focus ? bold(id) : id],
    ACTIVITY: ({ activity }) => activity,
    TIMELINE: ({ spans }) => barOf(spans, drawn),
    TIME: ({ totals }) => inWords(totals),
  });
  const remaining = lines.values();
  return [
    heading,
    ...drawn.rows.map((row) =>
      "id" in row ? (remaining.next().value ?? "") : dim(`${indent(row.depth)}… ${row.gap}`),
    ),
  ];
}

function legendOf({ rows }: Timeline): Text {
  const phases = new Set(rows.flatMap((row) => ("id" in row ? row.totals.map(({ phase }) => phase) : [])));
  return [...phases].map((phase, at) => [at > 0 ? "   " : "", markOf(phase), dim(` ${phase}`)]);
}
