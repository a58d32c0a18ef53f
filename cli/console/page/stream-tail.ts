import { chunkText } from "../../output/chunks.ts";
import type { StreamLine } from "../stream.ts";

/** A stream may be 64 MiB long, of which the page keeps this much. */
const KEPT = { characters: 100_000, parts: 100 };

/** The end of a stream, as far as it has been read. */
export interface Tail {
  /** Its text, with a restart between each part and the next. */
  parts: string[];
  /** Whether earlier text has been dropped. */
  isCut: boolean;
  cursor?: string;
  end?: Extract<StreamLine, { ended: true }>;
}

export const EMPTY_TAIL: Tail = { parts: [""], isCut: false };

export function withLines(tail: Tail, lines: StreamLine[]): Tail {
  const parts = tail.parts.slice(0, -1);
  let text = tail.parts.at(-1) ?? "";
  let { cursor, end } = tail;
  for (const line of lines) {
    if ("ended" in line) {
      end = line;
      break;
    }
    if (line.restarted) {
      parts.push(text);
      text = "";
    }
    text += chunkText(line.json, text !== "" && !text.endsWith("\n"));
    cursor = line.cursor;
  }
  return shortened({ parts: [...parts, text], isCut: tail.isCut, cursor, end });
}

function shortened(tail: Tail): Tail {
  const parts: string[] = [];
  let room = KEPT.characters;
  for (const part of [...tail.parts].reverse()) {
    if (parts.length === KEPT.parts) return { ...tail, parts, isCut: true };
    parts.unshift(part.slice(Math.max(0, part.length - room)));
    room -= part.length;
    if (room < 0) return { ...tail, parts, isCut: true };
  }
  return tail;
}
