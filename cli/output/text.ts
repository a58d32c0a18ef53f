import { jsonOf } from "../payloads/notation.ts";
import { indented } from "../payloads/tokens.ts";

const STYLES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33, cyan: 36 } as const;
export type Style = keyof typeof STYLES;

/** One line of output. Styling is kept apart from the words, so that the words can always be escaped. */
export type Text = string | number | { style: Style; text: Text } | Text[];

export const styled = (style: Style, text: Text): Text => ({ style, text });
export const bold = (text: Text): Text => styled("bold", text);
export const dim = (text: Text): Text => styled("dim", text);

/** Control characters, lone surrogates, line separators, and the marks that reorder text. */
const UNSAFE = /[\p{Cc}\p{Cs}\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ufffe\uffff]/gu;

const unicodeEscape = (char: string) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;

function escapeControls(text: string): string {
  return text.replace(UNSAFE, (char) => (char === "\n" ? "\\n" : char === "\t" ? "\\t" : unicodeEscape(char)));
}

/** Text that is safe to print, and keeps its line breaks and tabs. */
export function safeLines(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(UNSAFE, (char) => ("\n\t".includes(char) ? char : unicodeEscape(char)));
}

export function render(text: Text, colour = false): string {
  if (Array.isArray(text)) return text.map((part) => render(part, colour)).join("");
  if (typeof text !== "object") return escapeControls(String(text));
  const inner = render(text.text, colour);
  return colour && inner ? `\x1b[${STYLES[text.style]}m${inner}\x1b[0m` : inner;
}

/** Nobody reads more JSON than this, and indenting it would multiply its size. */
const LONGEST_INDENTED = 1024 * 1024;

/** JSON that reads back as the same value and is safe to print: `JSON.stringify` alone leaves C1 controls raw. */
export function safeJson(value: unknown, indent: 0 | 2 = 2): string {
  const json = jsonOf(value).replace(UNSAFE, unicodeEscape);
  return indent > 0 && json.length <= LONGEST_INDENTED ? indented(json) : json;
}

/** Breaks a paragraph at spaces. A word longer than the width stays whole, so that ids can be copied. */
export function wrap(paragraph: string, width: number): string[] {
  const lines: string[] = [];
  for (const word of paragraph.split(" ")) {
    const last = lines.at(-1);
    if (last !== undefined && last.length + 1 + word.length <= width) lines[lines.length - 1] = `${last} ${word}`;
    else lines.push(word);
  }
  return lines;
}
