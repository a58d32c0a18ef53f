import { distance } from "fastest-levenshtein";

/** Cuts text to `length` characters, never through a surrogate pair. */
export function trim(text: string, length: number): string {
  return text.length <= length ? text : `${text.slice(0, length - 1).replace(/[\ud800-\udbff]$/, "")}…`;
}

/** A user's value as it appears in a message: quoted, short, and free of control characters. */
export function quote(value: unknown): string {
  if (typeof value === "string") {
    const escaped = (char: string) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
    return JSON.stringify(trim(value, 80)).replace(/[\u007f-\u009f\u2028-\u202e\u2066-\u2069\ufffe\uffff]/g, escaped);
  }
  if (typeof value === "function") return "a function";
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value !== "object" || value === null) return String(value);
  return Array.isArray(value) ? `a list of ${value.length}` : "an object";
}

/** The candidate that is most like `word`, ignoring case. */
export function nearest(word: string, candidates: Iterable<string>): string | undefined {
  const wanted = word.slice(0, 256).toLowerCase();
  let best: { candidate: string; apart: number } | undefined;
  for (const candidate of candidates) {
    const apart = distance(wanted, candidate.toLowerCase());
    if (!best || apart < best.apart) best = { candidate, apart };
  }
  return best?.candidate;
}
