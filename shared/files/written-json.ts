import { type Node, type ParseError, parseTree, printParseErrorCode } from "jsonc-parser";
import { inexactCause, isExact } from "../protocol/exact-json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { quote } from "../protocol/text.ts";
import { positionOf, refusalAt, type Source } from "./text-file.ts";

export interface WrittenJson {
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

/**
 * Reads one JSON value from part of a source. Comments and trailing commas are allowed. What `JSON.parse` would change
 * in silence is refused: a key given twice, and a number that does not fit.
 */
export function parseJson(source: Source, start = 0, end = source.text.length): WrittenJson {
  const text = withPlainSpaces(source.text.slice(start, end));
  const refuse = (offset: number, cause: string) => refusalAt(source, start + offset, `${cause}.`);

  function readNode(node: Node): unknown {
    if (node.type === "array") return node.children?.map(readNode);
    if (node.type === "object") return readObject(node);
    if (node.type !== "number") return node.value;
    const digits = text.slice(node.offset, node.offset + node.length);
    if (!isExact(digits)) throw refuse(node.offset, inexactCause(digits));
    return node.value;
  }

  function readObject(node: Node): unknown {
    const members = new Map<string, { offset: number; value: unknown }>();
    for (const { children: [key, value] = [] } of node.children ?? []) {
      if (!key || !value) continue;
      const earlier = members.get(key.value);
      if (earlier) {
        const { line } = positionOf(source, start + earlier.offset);
        throw refuse(key.offset, `the key ${quote(key.value)} is given twice; it is also on line ${line}`);
      }
      members.set(key.value, { offset: key.offset, value: readNode(value) });
    }
    return Object.fromEntries([...members].map(([key, { value }]) => [key, value]));
  }

  try {
    const errors: ParseError[] = [];
    const tree = parseTree(text, errors, { allowTrailingComma: true });
    const [error] = errors;
    if (error) throw refuse(Math.min(error.offset, text.trimEnd().length), causeOf(error, text));
    if (!tree) throw refuse(0, "a value is expected");
    return { value: readNode(tree), offsetOf: (path) => start + locate(tree, path).offset };
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    throw refuse(0, `the value is nested deeper than the limit of ${LIMITS.payloadDepth} levels`);
  }
}

/**
 * Text pasted from a page is often indented with spaces that only look plain, and files that were joined end to end
 * have a byte order mark at each seam. Offsets stay as they were.
 */
export function withPlainSpaces(text: string): string {
  const stringsCommentsAndSpaces = /("(?:[^"\\\r\n]+|\\.)*"?|\/\/.*)|[\u00a0\u2000-\u200b\u202f\u3000\ufeff]/g;
  return text.replace(stringsCommentsAndSpaces, (_, kept) => kept ?? " ");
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
