// Walks JSON text that is known to be valid. It builds no values, so numbers and keys stay as they were written.

import type { Path } from "../../shared/protocol/json.ts";

export interface Token {
  text: string;
  start: number;
  isKey: boolean;
  /** Leads to the value that the token names, begins or ends. It changes with the next token. */
  path: Readonly<Path>;
}

function endOfString(json: string, start: number): number {
  let at = start + 1;
  while (at < json.length && json[at] !== '"') at += json[at] === "\\" ? 2 : 1;
  return at + 1;
}

export function* tokensOf(json: string): Generator<Token> {
  const next = /["{}[\],:]|[^\s"{}[\],:]+/g;
  const path: Path = [];
  let expectsKey = false;
  for (let found = next.exec(json); found; found = next.exec(json)) {
    const { 0: symbol, index: start } = found;
    if (symbol === '"') next.lastIndex = endOfString(json, start);
    const text = json.slice(start, next.lastIndex);
    const isKey = expectsKey && symbol === '"';
    const step = path.at(-1);
    if (isKey) path[path.length - 1] = JSON.parse(text);
    if (symbol === "," && typeof step === "number") path[path.length - 1] = step + 1;
    if (symbol === "}" || symbol === "]") path.pop();
    yield { text, start, isKey, path };
    if (symbol === "{") path.push("");
    if (symbol === "[") path.push(0);
    expectsKey = symbol === "{" || (symbol === "," && typeof step === "string");
  }
}

/** The text of the value that some keys lead to, if there is one. */
export function textAt(json: string, keys: string[]): string | undefined {
  let from: number | undefined;
  for (const { text, start, isKey, path } of tokensOf(json)) {
    const isThere = path.length === keys.length && keys.every((key, at) => path[at] === key);
    if (!isThere || isKey || text === ":") continue;
    from ??= start;
    if (text !== "{" && text !== "[") return json.slice(from, start + text.length);
  }
  return undefined;
}

/** Lays JSON out as `JSON.stringify` does with an indent of two. */
export function indented(json: string): string {
  const lineBreak = (depth: number) => `\n${"  ".repeat(depth)}`;
  let laidOut = "";
  let previous = "";
  for (const { text, path } of tokensOf(json)) {
    const hasJustOpened = previous === "{" || previous === "[";
    const closes = text === "}" || text === "]";
    if (previous === "," || hasJustOpened !== closes) laidOut += lineBreak(path.length);
    laidOut += text === ":" ? ": " : text;
    previous = text;
  }
  return laidOut;
}
