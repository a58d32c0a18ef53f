import { type JSONVisitor, type Node, type ParseError, parseTree, printParseErrorCode, visit } from "jsonc-parser";
import { inexactCause, isExact } from "../protocol/exact-json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { quote } from "../protocol/text.ts";
import { positionOf, refusalAt, type Source } from "./text-file.ts";

export interface ParsedJson {
  value: unknown;
  /** Where the value at `path` was written or, if it is missing, its nearest parent. */
  offsetOf(path: readonly PropertyKey[]): number;
}

const CAUSES: Partial<Record<ReturnType<typeof printParseErrorCode>, string>> = {
  InvalidNumberFormat: "this is not a number that JSON allows",
  PropertyNameExpected: "a key in double quotes is expected",
  ValueExpected: "a value is expected",
  ColonExpected: "a colon is missing after the key",
  CommaExpected: "a comma is missing before this",
  CloseBraceExpected: 'a closing "}" is missing',
  CloseBracketExpected: 'a closing "]" is missing',
  EndOfFileExpected: "more follows the end of the value; a comma or a line break may be missing",
  UnexpectedEndOfComment: "this comment is never closed",
  UnexpectedEndOfString: "this text has no closing double quote on its line",
  UnexpectedEndOfNumber: "this number is cut short",
  InvalidUnicode: "\\u needs four hexadecimal digits",
  InvalidEscapeCharacter: "this text has an unknown escape; write a backslash as \\\\",
  InvalidCharacter: "this text holds a raw control character; write a tab as \\t",
};

const STRAY_SYMBOLS: [start: RegExp, advice: string][] = [
  [/^['‘’“”„]/, 'JSON takes straight double quotes (")'],
  [/^```/, "remove the Markdown fence"],
  [/\0/, "save the file as plain text in UTF-8"],
  [/^#/, "a comment starts with //"],
  [/^(true|false|null|none)$/i, "JSON spells these true, false and null"],
  [/^([+.]\d|-?(NaN|Infinity)$)/, "a number is written as 12, -3 or 0.5"],
];

/** Tokens are joined this many at a time, since a list of all those of a large value would take far more room than its text. */
const TOKENS_JOINED = 4096;

/**
 * Reads one JSON value from part of a source, and gives it without spaces, but with its numbers as they were written and
 * its keys in their order. Comments and trailing commas are allowed. What `JSON.parse` would change in silence is
 * refused: a key given twice, and a number that does not fit. No tree is built, so the value may be very large.
 */
export function compactJson(source: Source, start = 0, end = source.text.length): string {
  const text = withPlainSpaces(source.text.slice(start, end));
  const refuse = (offset: number, cause: string) => refusalAt(source, start + offset, `${cause}.`);
  /** For each object or list that is open, the offsets of its keys so far. */
  const open: Map<string, number>[] = [];
  const tokens: string[] = [];
  let json = "";
  let followsValue = false;

  function write(token: string, endsValue: boolean): void {
    if (followsValue) tokens.push(",");
    tokens.push(token);
    followsValue = endsValue;
    if (tokens.length >= TOKENS_JOINED) json += tokens.splice(0).join("");
  }

  function begin(bracket: string, offset: number): void {
    if (open.push(new Map()) > LIMITS.payloadDepth) {
      throw refuse(offset, `the value is nested deeper than the limit of ${LIMITS.payloadDepth} levels`);
    }
    write(bracket, false);
  }

  function close(bracket: string): void {
    open.pop();
    followsValue = false;
    write(bracket, true);
  }

  function onObjectProperty(key: string, offset: number): void {
    const earlier = open.at(-1)?.get(key);
    if (earlier !== undefined) {
      const { line } = positionOf(source, start + earlier);
      throw refuse(offset, `the key ${quote(key)} is given twice; it is also on line ${line}`);
    }
    open.at(-1)?.set(key, offset);
    write(`${JSON.stringify(key)}:`, false);
  }

  function onLiteralValue(value: unknown, offset: number, length: number): void {
    const token = typeof value === "number" ? text.slice(offset, offset + length) : JSON.stringify(value);
    if (typeof value === "number" && !isExact(token)) throw refuse(offset, inexactCause(token));
    write(token, true);
  }

  const visitor: JSONVisitor = {
    onObjectBegin: (offset) => begin("{", offset),
    onArrayBegin: (offset) => begin("[", offset),
    onObjectEnd: () => close("}"),
    onArrayEnd: () => close("]"),
    onObjectProperty,
    onLiteralValue,
    onError(error, offset, length) {
      throw refuse(Math.min(offset, text.trimEnd().length), causeOf({ error, offset, length }, text));
    },
  };
  visit(text, visitor, { allowTrailingComma: true });
  return json + tokens.join("");
}

/** The value of a source, by the rules of `compactJson`. */
export function parseJson(source: Source): ParsedJson {
  function offsetOf(path: readonly PropertyKey[]): number {
    const tree = parseTree(withPlainSpaces(source.text), [], { allowTrailingComma: true });
    return tree ? locate(tree, path).offset : 0;
  }
  return { value: JSON.parse(compactJson(source)), offsetOf };
}

const ODD_SPACE = /[\u00a0\u2000-\u200b\u202f\u3000\ufeff]/;
/** An odd space, or whatever decides whether one is within a string or a comment. */
const LANDMARKS = new RegExp(String.raw`\\.|//|["\r\n]|${ODD_SPACE.source}`, "g");

/**
 * Text pasted from a page is often indented with spaces that only look plain, and files that were joined end to end
 * have a byte order mark at each seam. Offsets stay as they were.
 */
export function withPlainSpaces(text: string): string {
  if (!ODD_SPACE.test(text)) return text;
  let within: "string" | "comment" | undefined;
  let plain = "";
  for (const { 0: mark, index } of text.matchAll(LANDMARKS)) {
    if (mark === "\r" || mark === "\n" || (mark === '"' && within === "string")) within = undefined;
    else if (within) continue;
    else if (mark === '"') within = "string";
    else if (mark === "//") within = "comment";
    else if (mark.length === 1) plain += `${text.slice(plain.length, index)} `;
  }
  return plain + text.slice(plain.length);
}

function causeOf({ error, offset, length }: ParseError, text: string): string {
  const known = CAUSES[printParseErrorCode(error)];
  if (known) return known;
  const symbol = text.slice(offset, offset + length);
  const advice = STRAY_SYMBOLS.find(([start]) => start.test(symbol))?.[1] ?? "text and keys go in double quotes";
  return `${quote(symbol)} is not JSON; ${advice}`;
}

function locate(node: Node, [step, ...rest]: readonly PropertyKey[]): Node {
  if (step === undefined) return node;
  const child =
    node.type === "array"
      ? node.children?.[Number(step)]
      : node.children?.find((member) => member.children?.[0]?.value === step);
  if (!child || rest.length === 0) return child ?? node;
  return locate(child.type === "property" ? (child.children?.[1] ?? child) : child, rest);
}
