import { createScanner } from "jsonc-parser";
import { TaskberthError } from "../shared/protocol/errors.ts";
import { encodePayload } from "../shared/protocol/json.ts";
import { positionOf, refusal, refusalAt, type Source } from "./text-file.ts";
import { parseJson, withPlainSpaces } from "./written-json.ts";

export interface Input {
  value: unknown;
  /** Where it starts in its source. */
  offset: number;
}

/**
 * Reads and checks every input of a file: JSON Lines, values spread over several lines as `jq` prints them, or one
 * JSON array. A file whose only value is an array is always a list of inputs.
 */
export function parseInputs(source: Source): Input[] {
  const values = topLevelSpans(source).map(([start, end]) => ({ ...parseSpan(source, start, end), offset: start }));
  const [first] = values;
  if (!first) throw refusal(source.name, "holds no inputs. Give one JSON value a line, or one JSON array.");
  const inputs: Input[] =
    values.length === 1 && Array.isArray(first.value)
      ? first.value.map((value, index) => ({ value, offset: first.offsetOf([index]) }))
      : values.map(({ value, offset }) => ({ value, offset }));
  for (const input of inputs) checkSize(source, input);
  return inputs;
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

/** A value ends with the line on which its brackets balance. */
function topLevelSpans(source: Source): [start: number, end: number][] {
  const text = withPlainSpaces(source.text);
  const scanner = createScanner(text);
  const spans: [number, number][] = [];
  let open: [number, number] | undefined;
  let depth = 0;
  for (scanner.scan(); scanner.getTokenOffset() < text.length; scanner.scan()) {
    const start = scanner.getTokenOffset();
    const token = text.slice(start, scanner.getPosition());
    if (token === "\n" && depth <= 0) [open, depth] = [undefined, 0];
    const isComment = /^\/[/*]/.test(token) && !scanner.getTokenError();
    if (/^[ \t\n]/.test(token) || isComment || (token === "," && depth === 0 && open)) continue;
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (!open) {
      open = [start, start];
      spans.push(open);
    }
    open[1] = start + token.length;
  }
  return spans;
}

function parseSpan(source: Source, start: number, end: number) {
  try {
    return parseJson(source, start, end);
  } catch (error) {
    // A line that was cut short runs on into the next. Blame that line, not the sound one after it.
    const cutShort = /^([{[])[^\n]+(?=\n+\1)/.exec(source.text.slice(start, end));
    if (cutShort && positionOf(source, start).column === 1) parseJson(source, start, start + cutShort[0].length);
    throw error;
  }
}
