import { createScanner } from "jsonc-parser";
import { positionOf, refusal, refusalAt, type Source } from "../../shared/files/text-file.ts";
import { compactJson, withPlainSpaces } from "../../shared/files/written-json.ts";
import { sumOf } from "../../shared/protocol/collections.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { tooLarge } from "../../shared/protocol/json.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import type { WrittenJson } from "../../shared/protocol/written-payload.ts";
import { type PayloadFlags, payloadOf } from "../flags/payloads.ts";

export interface Input<Value = unknown> {
  value: Value;
  /** Where it starts in its source. */
  offset: number;
}

/** Inputs that have all been checked. Each is parsed again when it is reached, so that only their text is held. */
export interface Inputs<Value = unknown> extends Iterable<Input<Value>> {
  count: number;
}

interface Span {
  start: number;
  end: number;
}

const MOST_INPUTS = 2_500_000;
const NESTING: Record<string, number> = { "{": 1, "[": 1, "}": -1, "]": -1 };

/**
 * Reads and checks every input of a file: JSON Lines, values spread over several lines as `jq` prints them, or one
 * JSON array. A file whose only value is an array is always a list of inputs. `interpret` is given each one's JSON.
 */
export function parseInputs<Value>(
  source: Source,
  interpret: (json: string) => Value,
  most = MOST_INPUTS,
): Inputs<Value> {
  const [first, second] = topLevelSpans(source);
  if (!first) throw refusal(source.name, "holds no inputs. Give one JSON value a line, or one JSON array.");
  const isOneArray = !second && source.text[first.start] === "[";

  function* read(): Generator<Input<Value>> {
    for (const span of isOneArray ? elementSpans(source) : topLevelSpans(source)) {
      const json = parseSpan(source, span);
      yield { value: withPlace(source, span.start, () => interpret(json)), offset: span.start };
    }
  }

  let count = 0;
  for (const _ of read()) {
    count += 1;
    if (count > most) {
      throw refusal(source.name, `holds more than the limit of ${most} inputs. Split it into several files.`);
    }
  }
  return { count, [Symbol.iterator]: read };
}

/** The payload that some JSON stands for. It is refused here if it is too large, so that nothing of its file is sent. */
export function checkedPayload(json: string, flags: PayloadFlags): WrittenJson {
  const payload = payloadOf(json, flags);
  const size = Buffer.byteLength(payload.text) + sumOf(payload.blobs, ({ bytes }) => bytes.length - "null".length);
  if (size <= LIMITS.largestPayload) return payload;
  throw tooLarge("input", size, LIMITS.largestPayload, "Store the data elsewhere, and pass its key.");
}

/** Adds the place in the source to whatever `work` refuses. */
function withPlace<Value>(source: Source, offset: number, work: () => Value): Value {
  try {
    return work();
  } catch (error) {
    if (!(error instanceof TaskberthError)) throw error;
    const { message, details } = refusalAt(source, offset, error.message);
    throw new TaskberthError(error.code, message, { details: { ...error.details, ...details } });
  }
}

/** The tokens of the text without its spaces and comments. `symbol` is a token's first character, or "\n". */
function* tokens({ text }: Source): Generator<Span & { symbol: string }> {
  const scanner = createScanner(text);
  for (scanner.scan(); scanner.getTokenOffset() < text.length; scanner.scan()) {
    const start = scanner.getTokenOffset();
    const end = scanner.getPosition();
    const symbol = text.charAt(start);
    const isComment = symbol === "/" && end > start + 1 && !scanner.getTokenError();
    const isSpace = symbol > "~" ? withPlainSpaces(text.slice(start, end)).trim() === "" : " \t".includes(symbol);
    if (!isComment && !isSpace) yield { start, end, symbol: symbol === "\r" ? "\n" : symbol };
  }
}

/** A value ends with the line on which its brackets balance. */
function* topLevelSpans(source: Source): Generator<Span> {
  let open: Span | undefined;
  let depth = 0;
  for (const { start, end, symbol } of tokens(source)) {
    if (symbol === "\n") {
      if (depth > 0) continue;
      if (open) yield open;
      open = undefined;
      depth = 0;
    } else if (symbol !== "," || depth !== 0 || !open) {
      depth += NESTING[symbol] ?? 0;
      open = { start: open?.start ?? start, end };
    }
  }
  if (open) yield open;
}

/** The elements of the one array that the source holds. */
function* elementSpans(source: Source): Generator<Span> {
  let open: Span | undefined;
  let depth = 0;
  let closed = false;
  for (const { start, end, symbol } of tokens(source)) {
    if (symbol === "\n" || (closed && symbol === ",")) continue;
    if (closed) throw refusalAt(source, start, "more follows the end of the array.");
    if (depth === 1 && (symbol === "," || symbol === "]")) {
      if (!open && symbol === ",") throw refusalAt(source, start, "a value is expected.");
      if (open) yield open;
      open = undefined;
      closed = symbol === "]";
    } else if (depth === 0) {
      depth = 1;
    } else {
      depth = Math.max(1, depth + (NESTING[symbol] ?? 0));
      open = { start: open?.start ?? start, end };
    }
  }
  if (closed) return;
  if (open) yield open;
  throw refusalAt(source, source.text.trimEnd().length, 'a closing "]" is missing.');
}

function parseSpan(source: Source, { start, end }: Span): string {
  try {
    return compactJson(source, start, end);
  } catch (error) {
    if (!(error instanceof TaskberthError)) throw error;
    const { line } = positionOf(source, start);
    if (error.details.line === line) throw error;
    const message = `${error.message} This input starts on line ${line}.`;
    throw new TaskberthError(error.code, message, { details: error.details });
  }
}
