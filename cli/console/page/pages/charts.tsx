import { useMemo } from "preact/hooks";
import { sumOf } from "../../../../shared/protocol/collections.ts";
import { DAY, MINUTE } from "../../../../shared/protocol/limits.ts";
import { briefTime, count } from "../../../output/words.ts";
import type { Point } from "../../history.ts";
import { DEFAULT_SPAN, SPANS } from "../../spans.ts";
import { Chart, type Series } from "../chart.tsx";
import { amount, minuteText } from "../format.ts";
import { Unanswered } from "../parts.tsx";
import { usePlace } from "../place.ts";
import { usePoll } from "../polls.ts";

type Counted = "started" | "completed" | "failed" | "retried";
type Timed = "waitP50" | "waitP95" | "runP50" | "runP95";

const STRETCHES_NAMED = 3;

/** Names the stretches of consecutive minutes that these points make, the latest few by their times. */
function stretchesOf(points: Point[], withDay: boolean): string {
  const stretches: { from: number; to: number }[] = [];
  for (const { time } of points) {
    const last = stretches.at(-1);
    if (last?.to === time) last.to += MINUTE;
    else stretches.push({ from: time, to: time + MINUTE });
  }
  const named = stretches.slice(-STRETCHES_NAMED);
  const spans = named.map(({ from, to }) => `from ${minuteText(from, withDay)} to ${minuteText(to, withDay)}`);
  const others = stretches.length - named.length;
  return [...spans, ...(others > 0 ? [`and at ${count(others, "earlier time")}`] : [])].join(", ");
}

const highestOf = (values: (number | null)[]) => values.reduce<number>((most, value) => Math.max(most, value ?? 0), 0);

function total(points: Point[], figure: Counted, look: Series["look"]): Series {
  // A line along the floor would hide the others, so failures and retries are drawn only where there were some.
  const isTrouble = look === "bad" || look === "warning";
  const valueAt = (point: Point) => (point[figure] === 0 && (isTrouble || point.incomplete) ? null : point[figure]);
  return { look, valueAt, figure: amount(sumOf(points, (point) => point[figure])), label: figure };
}

function highest(points: Point[], figure: Timed, look: Series["look"], label: string): Series {
  const values = points.map((point) => point[figure]);
  const hasAny = values.some((value) => value !== null);
  return { look, valueAt: (point) => point[figure], figure: hasAny ? briefTime(highestOf(values)) : "–", label };
}

function TimesChart({ title, points, p50, p95 }: { title: string; points: Point[]; p50: Timed; p95: Timed }) {
  const series = [highest(points, p50, "line", "highest median"), highest(points, p95, "faint", "highest p95")];
  return <Chart title={title} points={points} series={series} format={(ms) => (ms === 0 ? "0" : briefTime(ms))} />;
}

function Plots({
  read,
  spanMs,
  waiting,
  isOneQueue,
}: {
  read: Point[];
  spanMs: number;
  waiting: number;
  isOneQueue: boolean;
}) {
  // The present minute's backlog is the one that the rest of the page shows.
  const points = useMemo(
    () => read.map((point, index) => (index === read.length - 1 ? { ...point, backlog: waiting } : point)),
    [read, waiting],
  );
  const withDay = spanMs >= DAY;
  const unsampled = points.filter(({ backlog }) => backlog === null);
  const incomplete = points.slice(0, -1).filter((point) => point.incomplete);
  const doubt = incomplete.length > 0 ? ` Counts may be too low ${stretchesOf(incomplete, withDay)}.` : "";
  const peak = highestOf(points.map(({ backlog }) => backlog));
  return (
    <>
      <div class="pair">
        <Chart
          title="Backlog"
          points={points}
          series={[{ look: "line", valueAt: ({ backlog }) => backlog, figure: amount(peak), label: "waiting at most" }]}
          format={amount}
          note={unsampled.length > 0 ? `Not recorded ${stretchesOf(unsampled, withDay)}.` : undefined}
        />
        <Chart
          title="Throughput"
          points={points}
          series={[
            total(points, "completed", "line"),
            total(points, "started", "faint"),
            total(points, "retried", "warning"),
            total(points, "failed", "bad"),
          ]}
          format={amount}
          note={`The lines are per minute, and the figures are totals.${doubt}`}
        />
      </div>
      {isOneQueue && (
        <div class="pair">
          <TimesChart title="Wait" points={points} p50="waitP50" p95="waitP95" />
          <TimesChart title="Run time" points={points} p50="runP50" p95="runP95" />
        </div>
      )}
    </>
  );
}

/** The history of the page's queue, or of all. `waiting` is their backlog at present. */
export function Charts({ waiting }: { waiting: number }) {
  const { namespace, parameters, href } = usePlace();
  const { queue, span = DEFAULT_SPAN } = parameters;
  const polled = usePoll("history", { namespace, queue, span });
  const history = polled.value;
  return (
    <>
      <p class="spans">
        <span class="muted">The last</span>
        {Object.entries(SPANS).map(([name, { label }]) => (
          <a key={name} href={href("", { queue, span: name })} aria-current={name === span}>
            {label}
          </a>
        ))}
      </p>
      {history ? (
        <Plots read={history.points} spanMs={history.spanMs} waiting={waiting} isOneQueue={Boolean(queue)} />
      ) : (
        <Unanswered polled={polled} />
      )}
    </>
  );
}
