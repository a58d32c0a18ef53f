import { useLayoutEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import type { Figures } from "../history.ts";
import { amount, clock } from "./format.ts";

const HEIGHT = 136;
const SHORTEST_WINDOW_MS = 60_000;
/** A reading may come this much later than it was due and still join the line. */
const LATENESS_MS = 10_000;

type Point = Figures & { time: number };

interface Props {
  title: string;
  points: Point[];
  /** The figures to draw, with their labels. The first is filled. */
  series: [figure: keyof Figures, label: string][];
  refreshMs: number;
  note?: string;
}

/** The stretches in which nothing was read, each by the readings on either side of it. */
function gapsIn(points: Point[], refreshMs: number): [from: number, to: number][] {
  return points.flatMap(({ time }, at) => {
    const before = points[at - 1]?.time ?? time;
    return time - before > LATENESS_MS + 2 * refreshMs ? [[before, time]] : [];
  });
}

/** A null in each gap breaks the line there, since a line across it would be made up. */
function plotData({ points, series, refreshMs }: Props): uPlot.AlignedData {
  const breaks = gapsIn(points, refreshMs).map(([from]) => ({ time: from + 1 }));
  const all: (Partial<Figures> & { time: number })[] = [...points, ...breaks].sort((a, b) => a.time - b.time);
  return [all.map(({ time }) => time), ...series.map(([figure]) => all.map((point) => point[figure] ?? null))];
}

/** Ends at the latest reading. The bounds that uPlot offers reach into the future where there is only one. */
function timeRange({ data: [times] }: uPlot): uPlot.Range.MinMax {
  const last = times[times.length - 1] ?? Date.now();
  return [Math.min(times[0] ?? last, last - SHORTEST_WINDOW_MS), last];
}

/** A canvas knows no style sheet, so its colours are read from the element at each drawing. */
function plotOptions(element: HTMLElement, lines: number): uPlot.Options {
  const style = getComputedStyle(element);
  const colour = (name: string) => () => style.getPropertyValue(`--chart-${name}`);
  const axis = { stroke: colour("faint"), font: `11px ${style.fontFamily}`, ticks: { show: false } };
  const filled = { stroke: colour("line"), fill: colour("area"), width: 2, points: { show: false } };
  const dashed = { stroke: colour("faint"), dash: [4, 4], width: 1.5, points: { show: false } };
  return {
    width: element.clientWidth,
    height: HEIGHT,
    ms: 1,
    padding: [8, 24, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: {
      x: { range: timeRange },
      y: { range: (_, __, highest) => [0, uPlot.rangeNum(0, Math.max(1, highest), 0.1, true)[1]] },
    },
    axes: [
      { ...axis, size: 24, space: 100, grid: { show: false }, values: (_, times) => times.map(clock) },
      { ...axis, size: 48, space: 30, grid: { stroke: colour("rule"), width: 1 } },
    ],
    series: [{}, ...[filled, dashed].slice(0, lines)],
  };
}

/** Lines over time, from zero, with the latest figures and the times that have none in words. */
export function Chart(props: Props) {
  const { title, points, series, refreshMs, note } = props;
  const holder = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(undefined);

  useLayoutEffect(() => {
    const element = holder.current;
    if (!element) return undefined;
    const made = new uPlot(plotOptions(element, series.length), plotData(props), element);
    const resizing = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizing.observe(element);
    plot.current = made;
    return () => {
      resizing.disconnect();
      made.destroy();
    };
  }, []);
  useLayoutEffect(() => plot.current?.setData(plotData(props)), [points]);

  const [first] = points;
  const gaps = gapsIn(points, refreshMs).map(([from, to]) => `, nor from ${clock(from)} to ${clock(to)}`);
  return (
    <figure class="panel chart">
      <figcaption>
        <h2>{title}</h2>
        {series.map(([figure, label], at) => (
          <span key={figure} class={`key series-${at}`}>
            <b>{amount(points.at(-1)?.[figure] ?? 0)}</b> {label}
          </span>
        ))}
      </figcaption>
      <div ref={holder} class="plot" role="img" aria-label={`${title} over time`} />
      <p class="muted">
        {note} {first && `No data before ${clock(first.time)}${gaps.join("")}.`}
      </p>
    </figure>
  );
}
