// The ways in which a payload is given: as an argument, as a file of JSON, or as a file's raw bytes.

import { decodeSource, readBytes, readStream, type Source } from "../../shared/files/text-file.ts";
import { compactJson } from "../../shared/files/written-json.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { WrittenJson } from "../../shared/protocol/written-payload.ts";
import { badUsage } from "../output/failure.ts";
import type { Io } from "../output/terminal.ts";
import { withDecodedBytes } from "../payloads/notation.ts";

/** Room for the largest payload in base64, or with some indentation. */
const FILE_LIMIT_MIB = 150;
const PAYLOAD_LIMIT_MIB = LIMITS.largestPayload / 2 ** 20;

export interface PayloadFlags {
  jsonFile?: string;
  bytesFile?: string;
  decodeBytes?: boolean;
}

/** Takes the flags that give a payload apart from the others. */
export function splitPayloadFlags<Flags extends PayloadFlags>({ jsonFile, bytesFile, decodeBytes, ...others }: Flags) {
  return [{ jsonFile, bytesFile, decodeBytes }, others] as const;
}

/** The payload that some JSON from `compactJson` stands for. */
export function payloadOf(json: string, { decodeBytes }: PayloadFlags = {}): WrittenJson {
  return decodeBytes ? withDecodedBytes(json) : new WrittenJson(json);
}

/** Reads JSON that was typed as an argument. */
export function jsonArgument(text: string | undefined, flags?: PayloadFlags): WrittenJson | undefined {
  if (text === undefined) return undefined;
  try {
    return payloadOf(compactJson({ name: "The JSON argument", text }), flags);
  } catch (error) {
    if (text.includes('"') || !(error instanceof Error)) throw error;
    throw badUsage(
      `${error.message} The shell may have taken the quotes: write '{"a":"b"}', or '"text"' for a string.`,
    );
  }
}

/** Whether a payload was given in any way. Throws where it was given in several. */
export function hasPayload(json: string | undefined, { jsonFile, bytesFile }: PayloadFlags): boolean {
  const ways = [json, jsonFile, bytesFile].filter((way) => way !== undefined).length;
  if (ways > 1) throw badUsage("Give only one of a JSON value, --json-file and --bytes-file.");
  return ways === 1;
}

/** Reads the one payload of a command, in whichever way it was given. */
export async function payloadArgument(io: Io, json: string | undefined, flags: PayloadFlags) {
  if (!hasPayload(json, flags)) return undefined;
  if (flags.bytesFile !== undefined) return bytesOf(flags.bytesFile, io, PAYLOAD_LIMIT_MIB);
  if (flags.jsonFile !== undefined) return payloadOf(compactJson(await fileArgument(flags.jsonFile, io)), flags);
  return jsonArgument(json, flags);
}

/** Reads a file of text, where "-" is standard input. */
export async function fileArgument(path: string, io: Io): Promise<Source> {
  return decodeSource(nameOf(path), await bytesOf(path, io, FILE_LIMIT_MIB));
}

const nameOf = (path: string) => (path === "-" ? "standard input" : path);

async function bytesOf(path: string, io: Io, limitMib: number): Promise<Buffer> {
  return path === "-" ? readStream(nameOf(path), io.stdin, limitMib) : readBytes(path, limitMib);
}
