import { h } from "./dom.js";
import { amount, clock } from "./format.js";

const SHORTEST_WINDOW_MS = 60_000;

/** Lines over time, from zero. `series` maps a sample's key to its label; the first is filled. */
export function chart(title, samples, series, refreshMs) {
  const keys = Object.keys(series);
  const latest = samples.at(-1);
  const end = latest?.time ?? Date.now();
  const start = Math.min(samples[0]?.time ?? end, end - SHORTEST_WINDOW_MS);
  const top = roundUp(Math.max(1, ...samples.flatMap((sample) => keys.map((key) => sample[key]))));
  const x = ({ time }) => ((100 * (time - start)) / (end - start)).toFixed(2);
  const points = (run, key) => run.map((sample) => `${x(sample)},${(100 - (100 * sample[key]) / top).toFixed(2)}`);

  const shapes = unbroken(samples, 30_000 + 2 * refreshMs).flatMap((run) => [
    h("path", { class: "area", d: `M${x(run[0])},100 L${points(run, keys[0]).join(" ")} V100 Z` }),
    ...keys.map((key, index) => h("path", { class: `series-${index}`, d: `M${points(run, key).join(" ")} h0` })),
  ]);
  const legend = keys.map((key, index) =>
    h("span", { class: `key series-${index}` }, h("b", {}, amount(latest?.[key] ?? 0)), ` ${series[key]}`),
  );
  return h(
    "figure",
    { class: "panel chart" },
    h("figcaption", {}, h("h2", {}, title), legend),
    h(
      "div",
      { class: "scale" },
      [top, top / 2, 0].map((value) => h("span", {}, amount(value))),
    ),
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
      [0, 50, 100].map((y) => h("line", { x1: 0, x2: 100, y1: y, y2: y })),
      shapes,
    ),
    h(
      "div",
      { class: "times" },
      [start, (start + end) / 2, end].map((time) => h("span", {}, clock(time))),
    ),
  );
}

/** Nothing is measured while no page is open, and a line across that time would be made up. */
function unbroken(samples, longestGapMs) {
  const runs = [];
  for (const sample of samples) {
    const run = runs.at(-1);
    if (run && sample.time - run.at(-1).time <= longestGapMs) run.push(sample);
    else runs.push([sample]);
  }
  return runs;
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [2, 4, 6, 8, 10].map((step) => step * power).find((round) => round >= value);
}
