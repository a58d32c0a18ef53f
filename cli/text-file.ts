import { isUtf8 } from "node:buffer";
import { readFileSync } from "node:fs";
import { TaskberthError } from "../shared/protocol/errors.ts";

/** Text as a person wrote it, with every line ending in `\n`. */
export interface Source {
  /** What errors call it: a path, or "standard input". */
  name: string;
  text: string;
}

const READ_FAILURES: Record<string, string> = {
  ENOENT: "there is no such file",
  ENOTDIR: "there is no such file",
  EISDIR: "it is a folder",
  EACCES: "permission is denied",
};

const SIGNATURES: [hex: string, what: string][] = [
  ["1f8b", "compressed with gzip; unpack it first"],
  ["504b0304", "a zip archive or an office document; save it as plain JSON"],
  ["7b5c727466", "rich text; save it as plain text"],
  ["fffe0000", "UTF-32; save it as UTF-8"],
  ["0000feff", "UTF-32; save it as UTF-8"],
];

export function readSource(path: string): Source {
  let bytes: Buffer;
  try {
    bytes = readFileSync(path);
  } catch (cause) {
    const { code = "", message } = cause as NodeJS.ErrnoException;
    throw refusal(path, `cannot be read: ${READ_FAILURES[code] ?? message}.`);
  }
  return decodeSource(path, bytes);
}

/** Reads UTF-8 and UTF-16, with or without a byte order mark. Other encodings are refused rather than guessed. */
export function decodeSource(name: string, bytes: Buffer): Source {
  const start = bytes.toString("hex", 0, 8);
  const foreign = SIGNATURES.find(([signature]) => start.startsWith(signature));
  if (foreign) throw refusal(name, `is ${foreign[1]}.`);

  const encoding = /^(fffe|(?!00)..00)/.test(start)
    ? "utf-16le"
    : /^(feff|00(?!00))/.test(start)
      ? "utf-16be"
      : "utf-8";
  let text: string;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    if (encoding !== "utf-8") throw refusal(name, "starts as UTF-16, but is broken or cut short.");
    const lines = bytes.toString("latin1").split(/\r\n?|\n/);
    const line = lines.findIndex((each) => !isUtf8(Buffer.from(each, "latin1"))) + 1;
    throw refusal(name, "holds bytes that are not UTF-8. Save it as UTF-8.", { line });
  }
  // Files that were joined end to end have a byte order mark at each seam.
  return { name, text: text.replace(/\r+\n?/g, endOfLine).replace(/(^|\n)\ufeff+/g, "$1") };
}

const endOfLine = (ending: string) => (ending.endsWith("\n") ? "\n" : "\n".repeat(ending.length));

/** Both count from 1. */
export function positionOf({ text }: Source, offset: number): { line: number; column: number } {
  const lines = text.slice(0, offset).split("\n");
  return { line: lines.length, column: (lines.at(-1)?.length ?? 0) + 1 };
}

/** An error that names the file, the line and the cause. */
export function refusalAt(source: Source, offset: number, cause: string): TaskberthError {
  return refusal(source.name, cause, positionOf(source, offset));
}

export function refusal(file: string, cause: string, at?: { line: number; column?: number }): TaskberthError {
  const place = at ? `${file}, line ${at.line}${at.column ? `, column ${at.column}` : ""}:` : file;
  return new TaskberthError("INVALID_REQUEST", `${place} ${cause}`, { details: { file, ...at } });
}
