import { useLayoutEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { DAY, MINUTE } from "../../../shared/protocol/limits.ts";
import type { Point } from "../history.ts";
import { minuteText } from "./format.ts";

const HEIGHT = 136;
/** A young deployment's few minutes are not squeezed into the corner of a whole span. */
const SHORTEST_WINDOW_MS = 10 * MINUTE;

/** How each kind of line is drawn. Its colour is the style sheet's `--chart-` property of that name. */
const LOOKS = {
  line: { width: 2 },
  faint: { width: 1.5, dash: [4, 4] },
  bad: { width: 2 },
  warning: { width: 1.5, dash: [2, 3] },
};

export interface Series {
  look: keyof typeof LOOKS;
  /** Null leaves a gap. */
  valueAt(point: Point): number | null;
  /** What the key says of the whole line, in a figure and in words. */
  figure: string;
  label: string;
}

interface Props {
  title: string;
  points: Point[];
  series: Series[];
  format(value: number): string;
  note?: string;
}

/** Each minute is a level step from its start to its end. */
function plotData({ points, series }: Props): uPlot.AlignedData {
  const times = points.flatMap(({ time }) => [time, time + MINUTE - 1]);
  return [times, ...series.map(({ valueAt }) => points.flatMap((point) => [valueAt(point), valueAt(point)]))];
}

function timeRange({ data: [times] }: uPlot): uPlot.Range.MinMax {
  const last = times[times.length - 1] ?? Date.now();
  return [Math.min(times[0] ?? last, last - SHORTEST_WINDOW_MS), last];
}

function timeLabels(plot: uPlot, times: number[]): string[] {
  const [from, to] = timeRange(plot);
  const spansDays = (to ?? 0) - (from ?? 0) > DAY + 2 * MINUTE;
  return times.map((time) => minuteText(time, spansDays));
}

/** A canvas knows no style sheet, so its colours are read from the element at each drawing. */
function plotOptions(element: HTMLElement, { series, format }: Props): uPlot.Options {
  const style = getComputedStyle(element);
  const colour = (name: string) => () => style.getPropertyValue(`--chart-${name}`);
  const axis = { stroke: colour("faint"), font: `11px ${style.fontFamily}`, ticks: { show: false } };
  const lines = series.map(({ look }) => ({
    ...LOOKS[look],
    stroke: colour(look),
    fill: look === "line" ? colour("area") : undefined,
    points: { show: false },
  }));
  const grid = { stroke: colour("rule"), width: 1 };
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
      { ...axis, size: 24, space: 80, grid: { show: false }, values: timeLabels },
      { ...axis, size: 56, space: 30, grid, values: (_, values) => values.map(format) },
    ],
    series: [{}, ...lines],
  };
}

/** Lines over time, from zero, with a key that sums each up. */
export function Chart(props: Props) {
  const { title, points, series, note } = props;
  const holder = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(undefined);

  useLayoutEffect(() => {
    const element = holder.current;
    if (!element) return undefined;
    const made = new uPlot(plotOptions(element, props), plotData(props), element);
    const resizing = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizing.observe(element);
    plot.current = made;
    return () => {
      resizing.disconnect();
      made.destroy();
    };
  }, []);
  useLayoutEffect(() => plot.current?.setData(plotData(props)), [points]);

  return (
    <figure class="panel chart">
      <figcaption>
        <h2>{title}</h2>
        {series.map(({ look, figure, label }) => (
          <span key={label} class={`key look-${look}`}>
            <b>{figure}</b> {label}
          </span>
        ))}
      </figcaption>
      <div ref={holder} class="plot" role="img" aria-label={`${title} over time`} />
      {note && <p class="muted">{note}</p>}
    </figure>
  );
}
