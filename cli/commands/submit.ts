import type { TextMap } from "../../shared/protocol/metadata.ts";
import { quote } from "../../shared/protocol/text.ts";
import { badUsage } from "../failure.ts";
import type { Invocation } from "../invocation.ts";
import { type FileFlags, submitFile } from "../submit-file.ts";
import { asTaskOptions, jsonArgument, type TaskOptionFlags } from "../task-flags.ts";
import { awaitResult, resultView } from "../waiting.ts";

export async function submit(
  cli: Invocation,
  queue: string,
  activity: string,
  json: string | undefined,
  flags: TaskOptionFlags & Partial<FileFlags> & { header?: TextMap },
): Promise<void> {
  const { file, idPrefix, wait, waitTimeout, header, ...options } = flags;
  const request = { queue, activity, headers: header, ...asTaskOptions(options) };
  if (file !== undefined && json !== undefined) throw badUsage("Give either a JSON input or --file, not both.");
  if (file !== undefined) return submitFile(cli, request, { ...flags, file });
  if (idPrefix !== undefined) throw badUsage("--id-prefix goes with --file. One task takes --id.");

  const input = jsonArgument(json);
  const { id, created } = await (await cli.client()).submit({ ...request, input });
  if (!created) cli.terminal.note(`${quote(id)} was already there, so nothing new was submitted.`);
  if (!wait) return cli.terminal.answer({ id, created }, [id]);
  const result = await awaitResult(cli, id, waitTimeout);
  cli.terminal.answer({ id, created, state: "completed", result: result ?? null }, resultView(result));
}
