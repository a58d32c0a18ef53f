import type { TextMap } from "../../shared/protocol/metadata.ts";
import { quote } from "../../shared/protocol/text.ts";
import { hasPayload, type PayloadFlags, payloadArgument, splitPayloadFlags } from "../flags/payloads.ts";
import { asKeys, asTaskOptions, type KeyFlags, type TaskOptionFlags } from "../flags/tasks.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { badUsage } from "../output/failure.ts";
import { answerPayload } from "../payloads/answer.ts";
import { type FileFlags, submitFile } from "../submitting/submit-file.ts";
import { awaitResult } from "../submitting/waiting.ts";

export async function submit(
  cli: Invocation,
  queue: string,
  activity: string,
  json: string | undefined,
  flags: TaskOptionFlags &
    KeyFlags &
    Partial<FileFlags> & { id?: string; header?: TextMap; output?: string } & PayloadFlags,
): Promise<void> {
  const [given, others] = splitPayloadFlags(flags);
  const { file, idPrefix, asTasks, wait, waitTimeout, header, output, ...ofTask } = others;
  const { unique, debounce, debounceWindow, debounceMaxWait, ...options } = ofTask;
  const keys = asKeys({ unique, debounce, debounceWindow, debounceMaxWait });
  const request = { queue, activity, headers: header, ...asTaskOptions(options) };
  if (file !== undefined && hasPayload(json, given)) throw badUsage("Give either one input or --file, not both.");
  if (file !== undefined && (unique ?? debounce) !== undefined) {
    throw badUsage("One key would make one task of the whole file. Give each task its own key, with --as-tasks.");
  }
  if (file !== undefined) return submitFile(cli, request, { ...flags, file });
  if (idPrefix !== undefined) throw badUsage("--id-prefix goes with --file. One task takes --id.");
  if (asTasks) throw badUsage("--as-tasks goes with --file.");

  const input = await payloadArgument(cli.io, json, given);
  const { id, created } = await (await cli.client()).submit({ ...request, ...keys, input });
  if (!created) cli.terminal.note(whyNotCreated(id, flags));
  if (!wait) return cli.terminal.answer({ id, created }, [id]);
  const result = await awaitResult(cli, id, waitTimeout);
  await answerPayload(cli, { part: "result", payload: result, about: { id, created, state: "completed" } }, output);
}

function whyNotCreated(id: string, { id: ownId, unique, debounce }: KeyFlags & { id?: string }): string {
  if (id === ownId || (unique ?? debounce) === undefined)
    return `${quote(id)} was already there, so nothing new was submitted.`;
  return unique === undefined
    ? `${quote(id)} was already waiting with the debounce key ${quote(debounce)}, and now has this input.`
    : `${quote(id)} still has the unique key ${quote(unique)}, so nothing new was submitted.`;
}
