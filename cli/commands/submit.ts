import { positionOf } from "../../shared/files/text-file.ts";
import { asTaskberthError, type ErrorData } from "../../shared/protocol/errors.ts";
import { submission } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { REFUSALS_SHOWN } from "../bulk.ts";
import { badUsage, Failure } from "../failure.ts";
import { parseInputs } from "../input-file.ts";
import type { Invocation } from "../invocation.ts";
import { safeJson } from "../output/text.ts";
import { count } from "../output/words.ts";
import { fileArgument, jsonArgument, type TaskOptionFlags, withRetry } from "../task-flags.ts";
import { awaitResult, resultView, whileWatching } from "../waiting.ts";

type Request = ReturnType<typeof withRetry<TaskOptionFlags>> & { queue: string; activity: string; id?: string };

interface Manner {
  file?: string;
  idPrefix?: string;
  wait?: boolean;
  waitTimeout?: string;
}

/** What became of one input of a file. One that was refused has no id. */
interface Entry {
  id?: string;
  created?: boolean;
  state?: "completed";
  result?: unknown;
  error?: ErrorData;
}

export async function submit(
  cli: Invocation,
  queue: string,
  activity: string,
  json: string | undefined,
  flags: TaskOptionFlags & Manner,
): Promise<void> {
  const { file, idPrefix, wait, waitTimeout, ...options } = flags;
  const request = { queue, activity, ...withRetry(options) };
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

async function submitFile(cli: Invocation, request: Request, manner: Manner & { file: string }): Promise<void> {
  const { terminal } = cli;
  const { idPrefix, wait } = manner;
  const source = await fileArgument(manner.file, cli.io);
  const inputs = [...parseInputs(source)];
  const idAt = (position: number) => (idPrefix === undefined ? undefined : `${idPrefix}${position}`);
  // The requests differ only in their inputs, which are checked, and their ids, of which the last is the longest.
  validate(submission, { ...request, id: idAt(inputs.length) }, "task");

  const client = await cli.client();
  const answers = await client.submitMany(
    inputs.map(({ value }, index) => ({ ...request, id: idAt(index + 1), input: value })),
    { onProgress: ({ done, total }) => terminal.progress(`${done} of ${count(total, "task")} submitted…`) },
  );
  let entries = answers.map(
    (answer): Entry =>
      answer.ok ? { id: answer.task.id, created: answer.task.created } : { error: answer.error.toJSON() },
  );
  const accepted = entries.filter(({ id }) => id !== undefined).length;
  const repeats = entries.filter(({ created }) => created === false).length;
  if (!terminal.json) {
    terminal.note(`${count(accepted - repeats, "task")} submitted${repeats > 0 ? `; ${repeats} already there` : ""}.`);
  }
  if (wait) entries = await withResults(cli, entries, manner.waitTimeout);

  const lines = entries.flatMap(({ id, result }) => (wait ? safeJson(result, 0) : (id ?? [])));
  const failed = entries.flatMap(({ id, error }, index) =>
    error ? { id, error, offset: inputs[index]?.offset ?? 0 } : [],
  );
  const [first] = failed;
  if (!first) return terminal.answer(entries, lines);

  if (!terminal.json) terminal.answer(entries, lines);
  const report = failed.slice(0, REFUSALS_SHOWN).map(({ id, error, offset }) => {
    return `${source.name}, line ${positionOf(source, offset).line}${id ? `, task ${id}` : ""}: ${error.message}`;
  });
  const { code } = (failed.find(({ error }) => error.code !== "WAIT_TIMEOUT") ?? first).error;
  const message = `${failed.length} of ${count(entries.length, "input")} ${wait ? "gave no result" : "made no task"}.`;
  throw new Failure({ code, message, details: { tasks: entries } }, report);
}

async function withResults(cli: Invocation, entries: Entry[], timeout: string | undefined): Promise<Entry[]> {
  const client = await cli.client();
  let ended = 0;
  const waiting = Promise.all(
    entries.map(async (entry): Promise<Entry> => {
      try {
        if (entry.id === undefined) return entry;
        return { ...entry, state: "completed", result: (await client.task(entry.id).result({ timeout })) ?? null };
      } catch (error) {
        return { ...entry, error: asTaskberthError(error).toJSON() };
      } finally {
        cli.terminal.progress(`${++ended} of ${count(entries.length, "task")} finished…`);
      }
    }),
  );
  const last = entries.findLast(({ id }) => id !== undefined)?.id;
  return last === undefined ? waiting : whileWatching(cli, client, last, waiting);
}
