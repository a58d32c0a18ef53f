import fc from "fast-check";

const AWKWARD = [
  ...["", " ", "\0", "\uffff", "\ud800", "😀", "#", "\\", "__proto__", "constructor", "sched:x", "x".repeat(300)],
  ...["0s", "-1s", "999999999d", "1e9", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "e30", "W10", "bnVsbA"],
  ...[0, -1, 0.5, 1, 1e21, -1e21, Number.MAX_SAFE_INTEGER, Number.MIN_VALUE, null, true, [], {}, [null], [[]]],
  JSON.parse('{"__proto__":{"polluted":true}}'),
  JSON.parse(`${"[".repeat(400)}${"]".repeat(400)}`),
];

/** Any JSON value, with a bias to those that parsers get wrong. */
export const anyJson = fc.oneof(
  { weight: 3, arbitrary: fc.constantFrom(...AWKWARD) },
  fc.jsonValue({ maxDepth: 2 }),
  fc.string({ unit: "binary", maxLength: 20 }),
);

function paths(value, path: string[] = []): string[][] {
  const children = typeof value === "object" && value !== null ? Object.entries(value) : [];
  return [path, ...children.flatMap(([key, child]) => paths(child, [...path, key]))];
}

function replaced(value, [key, ...rest]: string[], replacement) {
  if (key === undefined) return replacement;
  const child = replaced(value[key], rest, replacement);
  return Array.isArray(value) ? value.with(Number(key), child) : { ...value, [key]: child };
}

/** A valid value with one part replaced or left out. Wholly random values would all stop at the first check. */
export function corrupted(valid: unknown) {
  return fc
    .tuple(fc.constantFrom(...paths(valid)), fc.option(anyJson, { nil: undefined, freq: 10 }))
    .map(([path, replacement]) => JSON.parse(JSON.stringify(replaced(valid, path, replacement) ?? null)));
}

/** Valid text with a piece cut out, and perhaps another put in. */
export function misspelt(valid: string[], pieces: string[]) {
  const piece = fc.oneof(fc.constantFrom("", ...pieces), fc.string({ unit: "binary", maxLength: 3 }));
  return fc.tuple(fc.constantFrom(...valid), fc.nat(), fc.nat(3), piece).map(([text, place, cut, put]) => {
    const at = place % (text.length + 1);
    return text.slice(0, at) + put + text.slice(at + cut);
  });
}
