import { createScanner } from "jsonc-parser";
import { positionOf, refusal, refusalAt, type Source } from "../../shared/files/text-file.ts";
import { parseJson, withPlainSpaces } from "../../shared/files/written-json.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { encodePayload } from "../../shared/protocol/json.ts";

export interface Input {
  value: unknown;
  /** Where it starts in its source. */
  offset: number;
}

/** Inputs that have all been checked. Each is parsed again when it is reached, so that only their text is held. */
export interface Inputs extends Iterable<Input> {
  count: number;
}

interface Span {
  start: number;
  end: number;
}

const MOST_INPUTS = 2_500_000;
/** Room for the largest payload with its indentation and comments. */
const LONGEST_INPUT = 4 * 1024 * 1024;
const NESTING: Record<string, number> = { "{": 1, "[": 1, "}": -1, "]": -1 };

/**
 * Reads and checks every input of a file: JSON Lines, values spread over several lines as `jq` prints them, or one
 * JSON array. A file whose only value is an array is always a list of inputs.
 */
export function parseInputs(source: Source, most: number = MOST_INPUTS): Inputs {
  const [first, second] = topLevelSpans(source);
  if (!first) throw refusal(source.name, "holds no inputs. Give one JSON value a line, or one JSON array.");
  const isOneArray = !second && source.text[first.start] === "[";

  function* read(): Generator<Input> {
    for (const span of isOneArray ? elementSpans(source) : topLevelSpans(source)) {
      yield { value: parseSpan(source, span), offset: span.start };
    }
  }

  let count = 0;
  for (const input of read()) {
    checkSize(source, input);
    count += 1;
    if (count > most) {
      throw refusal(source.name, `holds more than the limit of ${most} inputs. Split it into several files.`);
    }
  }
  return { count, [Symbol.iterator]: read };
}

function checkSize(source: Source, { value, offset }: Input): void {
  try {
    encodePayload(value, "input");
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

function parseSpan(source: Source, { start, end }: Span): unknown {
  if (end - start > LONGEST_INPUT) {
    const cause = `this input runs on for more than ${LONGEST_INPUT} characters. It is too large, or is never closed.`;
    throw refusalAt(source, start, cause);
  }
  try {
    return parseJson(source, start, end).value;
  } catch (error) {
    if (!(error instanceof TaskberthError)) throw error;
    const { line } = positionOf(source, start);
    if (error.details.line === line) throw error;
    const message = `${error.message} This input starts on line ${line}.`;
    throw new TaskberthError(error.code, message, { details: error.details });
  }
}
