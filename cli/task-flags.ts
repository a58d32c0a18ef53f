import { readSource, readStream, type Source } from "../shared/files/text-file.ts";
import { parseJson } from "../shared/files/written-json.ts";
import type { TextMap } from "../shared/protocol/metadata.ts";
import type { TaskOptions } from "../shared/protocol/tasks.ts";
import { badUsage } from "./failure.ts";
import type { Io } from "./output/terminal.ts";

const FILE_LIMIT_MIB = 128;

export type TaskOptionFlags = Omit<TaskOptions<string>, "retry" | "tags"> & {
  maxAttempts?: number;
  retryFor?: string;
  tag?: TextMap;
};

/** Turns the flags that spell task options into those options. Other flags pass through. */
export function asTaskOptions<Flags extends TaskOptionFlags>({ maxAttempts, retryFor, tag, ...rest }: Flags) {
  const retry = maxAttempts === undefined && retryFor === undefined ? undefined : { maxAttempts, for: retryFor };
  return { ...rest, retry, tags: tag };
}

/** Reads JSON that was typed as an argument. */
export function jsonArgument(text: string | undefined): unknown {
  if (text === undefined) return undefined;
  try {
    return parseJson({ name: "The JSON argument", text }).value;
  } catch (error) {
    if (text.includes('"') || !(error instanceof Error)) throw error;
    throw badUsage(
      `${error.message} The shell may have taken the quotes: write '{"a":"b"}', or '"text"' for a string.`,
    );
  }
}

/** Reads the file of `--file`, where "-" is standard input. */
export async function fileArgument(path: string, io: Io, limitMib = FILE_LIMIT_MIB): Promise<Source> {
  return path === "-" ? readStream("standard input", io.stdin, limitMib) : readSource(path, limitMib);
}
