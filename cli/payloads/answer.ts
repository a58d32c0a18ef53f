import { writeFile } from "node:fs/promises";
import { commandWriter } from "../explain/finding.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { Failure } from "../output/failure.ts";
import { safeJson, styled } from "../output/text.ts";
import { byteSize } from "../output/words.ts";
import { asFile } from "./fetching.ts";

/** A person at a terminal is not shown more characters of a payload than this. */
const MOST_SHOWN = 512 * 1024;

interface Fetched {
  part: "input" | "result";
  payload: unknown;
  /** What a script is told beside the payload. */
  about: { id: string; created?: boolean; state?: "completed" };
}

/** Prints a task's input or result, or saves it as the file `output`. */
export async function answerPayload(cli: Invocation, fetched: Fetched, output: string | undefined): Promise<void> {
  const { terminal } = cli;
  const { part, payload, about } = fetched;
  if (output !== undefined) return save(cli, fetched, output);
  if (terminal.json) return terminal.answer({ ...about, [part]: payload ?? null }, []);
  if (payload === undefined) return;
  const json = safeJson(payload);
  if (!cli.io.stdout.isTTY || json.length <= MOST_SHOWN) return terminal.answerAtLength([json, "\n"]);
  const saving = commandWriter(cli.target)(`tasks ${part}`, [about.id], { output: `${part}.out` });
  terminal.note([`The ${part} is too long for a terminal. Pipe it, or save it: `, styled("cyan", saving)]);
}

async function save(cli: Invocation, { part, payload, about }: Fetched, file: string): Promise<void> {
  const { format, content } = asFile(payload);
  await writeFile(file, content).catch((cause: Error) => {
    const again = commandWriter(cli.target)(`tasks ${part}`, [about.id]);
    const message = `The ${part} could not be saved (${cause.message}). Give another --output to: ${again}`;
    throw new Failure({ code: "INVALID_REQUEST", message, details: { id: about.id, file } });
  });
  const saved = `Saved the ${part} to ${file}, as ${format === "json" ? "JSON" : "raw bytes"} (${byteSize(content.length)}).`;
  cli.terminal.answer({ ...about, output: { file, format, size: content.length } }, [saved]);
}
