const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
];

export const amount = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 2 : 1 });

export function span(ms) {
  const [unit, size] = UNITS.find(([, size]) => ms >= 2 * size) ?? ["s", 1000];
  return ms < 1000 ? `${Math.max(0, Math.round(ms))} ms` : `${Math.round(ms / size)} ${unit}`;
}

export function relative(time) {
  const ahead = Date.parse(time) - Date.now();
  if (Math.abs(ahead) < 1000) return "just now";
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

/** The address of a page, leaving out parameters that are not set. */
export function href(page, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return query.size > 0 ? `#/${page}?${query}` : `#/${page}`;
}
