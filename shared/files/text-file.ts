import { closeSync, openSync, readSync } from "node:fs";
import { TaskberthError } from "../protocol/errors.ts";

/** Text as a person wrote it. */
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

const ENCODING_BY_MARK: Record<string, string> = { fffe: "utf-16le", feff: "utf-16be" };

const MIB = 1024 * 1024;

export const readSource = (path: string, limitMib: number): Source => decodeSource(path, readBytes(path, limitMib));

/** Reads a file, which may be a pipe, and stops as soon as it is past the limit. */
export function readBytes(path: string, limitMib: number): Buffer {
  // Only the part that is written to takes memory.
  const bytes = Buffer.allocUnsafe(limitMib * MIB + 1);
  let length = 0;
  let file: number | undefined;
  try {
    file = openSync(path, "r");
    let read: number;
    do {
      read = readSync(file, bytes, length, bytes.length - length, null);
      length += read;
    } while (read > 0 && length < bytes.length);
  } catch (cause) {
    const { code = "", message } = cause as NodeJS.ErrnoException;
    throw refusal(path, `cannot be read: ${READ_FAILURES[code] ?? message}.`);
  } finally {
    if (file !== undefined) closeSync(file);
  }
  if (length === bytes.length) throw tooLarge(path, limitMib);
  return bytes.subarray(0, length);
}

/** The same for a stream, such as standard input. */
export async function readStream(name: string, stream: NodeJS.ReadableStream, limitMib: number): Promise<Buffer> {
  const bytes = Buffer.allocUnsafe(limitMib * MIB + 1);
  let length = 0;
  for await (const chunk of stream) {
    length += Buffer.from(chunk).copy(bytes, length);
    if (length === bytes.length) throw tooLarge(name, limitMib);
  }
  return bytes.subarray(0, length);
}

const tooLarge = (name: string, limitMib: number) => refusal(name, `is larger than the limit of ${limitMib} MiB.`);

/** Reads UTF-8, or UTF-16 where a byte order mark says so. */
export function decodeSource(name: string, bytes: Buffer): Source {
  const encoding = ENCODING_BY_MARK[bytes.toString("hex", 0, 2)] ?? "utf-8";
  try {
    return { name, text: new TextDecoder(encoding, { fatal: true }).decode(bytes) };
  } catch {
    // The decoder's error gives no place, but its lenient mode marks one.
    const text = new TextDecoder(encoding).decode(bytes);
    const cause = `these bytes are not ${encoding.toUpperCase()}. Save the file as plain text in UTF-8.`;
    throw refusalAt({ name, text }, text.indexOf("\ufffd"), cause);
  }
}

/** Both count from 1. */
export function positionOf({ text }: Source, offset: number): { line: number; column: number } {
  let line = 1;
  let lineStart = 0;
  for (const { 0: ending, index } of text.slice(0, offset).matchAll(/\r+\n?|\n/g)) {
    line += ending.endsWith("\n") ? 1 : ending.length;
    lineStart = index + ending.length;
  }
  return { line, column: offset - lineStart + 1 };
}

/** An error that names the file, the line and the cause. */
export function refusalAt(source: Source, offset: number, cause: string): TaskberthError {
  return refusal(source.name, cause, positionOf(source, offset));
}

export function refusal(file: string, cause: string, at?: { line: number; column: number }): TaskberthError {
  const place = at ? `${file}, line ${at.line}, column ${at.column}:` : file;
  return new TaskberthError("INVALID_REQUEST", `${place} ${cause}`, { details: { file, ...at } });
}
