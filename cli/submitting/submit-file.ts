import { setFlagsFromString } from "node:v8";
import type { SubmitRequest } from "../../sdk/index.ts";
import { positionOf, type Source } from "../../shared/files/text-file.ts";
import { parseDuration } from "../../shared/protocol/duration.ts";
import { asTaskberthError, type ErrorData } from "../../shared/protocol/errors.ts";
import { submission } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { fileArgument, type PayloadFlags } from "../flags/payloads.ts";
import type { asTaskOptions, TaskOptionFlags } from "../flags/tasks.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { badUsage, Failure, Reported } from "../output/failure.ts";
import { render, safeJson } from "../output/text.ts";
import { count } from "../output/words.ts";
import { textAt } from "../payloads/tokens.ts";
import { REFUSALS_SHOWN, stopsTheRest } from "../tasks/bulk.ts";
import { checkedPayload, type Input, type Inputs, parseInputs } from "./input-file.ts";
import { PackedPages } from "./packed-pages.ts";
import { whileWatching } from "./waiting.ts";

type Request = ReturnType<typeof asTaskOptions<TaskOptionFlags>> & { queue: string; activity: string };

export interface FileFlags extends PayloadFlags {
  file: string;
  idPrefix?: string;
  /** Whether each value of the file is a task with its own fields, and not just an input. */
  asTasks?: boolean;
  wait?: boolean;
  waitTimeout?: string;
}

/** What became of one input of a file. One that was refused has no id. */
interface Entry {
  /** Where the input starts in its source. */
  offset: number;
  id?: string;
  created?: boolean;
  state?: "completed";
  /** The JSON that is printed for it. */
  result?: string;
  error?: ErrorData;
}

/** Inputs are submitted and awaited a page at a time, so that memory does not grow with their number. */
const PAGE_INPUTS = 2000;
const PAGE_CHARACTERS = 4 * 1024 * 1024;

export async function submitFile(cli: Invocation, request: Request, flags: FileFlags): Promise<void> {
  // V8 would let garbage grow to three times the size of the file's text before it collects any.
  setFlagsFromString("--heap-growing-percent=20");
  const source = await fileArgument(flags.file, cli.io);
  const inputs = parseInputs(source, (json) =>
    flags.asTasks ? withWrittenInputs(json, flags) : checkedPayload(json, flags),
  );
  const taskAt = taskMaker(request, flags);
  if (flags.asTasks) checkEach(source, inputs, taskAt);
  // Otherwise the tasks differ only in their inputs, which are checked, and their ids, of which the last is the longest.
  else validate(submission, taskAt(undefined, inputs.count), "task");
  const submitted = await submitAll(cli, inputs, taskAt);
  const entries = flags.wait ? await awaitAll(cli, submitted, flags.waitTimeout) : submitted;
  const failure = failureOf(entries, source, flags.wait ? "gave no result" : "made no task");
  await cli.terminal.answerAtLength(cli.terminal.json ? asJson(entries, failure) : asLines(entries, flags));
  if (failure) throw cli.terminal.json ? new Reported(failure) : failure;
}

/** A value of a file of tasks, in which the task's input and its cleanup's stay as they were written. */
function withWrittenInputs(json: string, flags: PayloadFlags): unknown {
  const task = JSON.parse(json);
  const input = textAt(json, ["input"]);
  const cleanupInput = task?.cleanup && textAt(json, ["cleanup", "input"]);
  if (input) task.input = checkedPayload(input, flags);
  if (cleanupInput) task.cleanup.input = checkedPayload(cleanupInput, flags);
  return task;
}

/** Makes the task for a value of the file, which is counted from 1. */
type TaskMaker = (value: unknown, position: number) => SubmitRequest;

/** A task's own fields win over the flags. */
function taskMaker(request: Request, { idPrefix, asTasks }: FileFlags): TaskMaker {
  return (value, position) => {
    const id = idPrefix === undefined ? undefined : `${idPrefix}${position}`;
    return { ...request, id, ...(asTasks ? (value as Partial<SubmitRequest>) : { input: value }) };
  };
}

function checkEach(source: Source, inputs: Inputs, taskAt: TaskMaker): void {
  let position = 0;
  for (const { value, offset } of inputs) {
    try {
      if (typeof value !== "object" || value === null || Array.isArray(value)) {
        throw badUsage('With --as-tasks, each value must be an object, such as {"input":1}.');
      }
      if ("namespace" in value) throw badUsage("A file goes to one namespace, which --namespace names.");
      position += 1;
      validate(submission, taskAt(value, position), "task");
    } catch (error) {
      const { line } = positionOf(source, offset);
      throw badUsage(`${source.name}, line ${line}: ${asTaskberthError(error).message}`);
    }
  }
}

function* pagesOf(inputs: Inputs): Generator<Input[]> {
  let page: Input[] = [];
  for (const input of inputs) {
    const characters = input.offset - (page[0] ?? input).offset;
    if (page.length === PAGE_INPUTS || characters > PAGE_CHARACTERS) {
      yield page;
      page = [];
    }
    page.push(input);
  }
  if (page.length > 0) yield page;
}

async function submitAll(cli: Invocation, inputs: Inputs, taskAt: TaskMaker) {
  const { terminal } = cli;
  const client = await cli.client();
  const all = new PackedPages<Entry>();
  const onProgress = ({ done }: { done: number }) =>
    terminal.progress(`${all.length + done} of ${count(inputs.count, "task")} submitted…`);
  let created = 0;
  let repeats = 0;
  let joined = 0;
  let fault: ErrorData | undefined;
  for (const page of pagesOf(inputs)) {
    if (fault) {
      all.add(page.map(({ offset }) => ({ offset, error: fault })));
      continue;
    }
    const requests = page.map(({ value }, index) => taskAt(value, all.length + index + 1));
    const entries = (await client.submitMany(requests, { onProgress })).map((answer, index): Entry => {
      const offset = page[index]?.offset ?? 0;
      if (!answer.ok) return { offset, error: answer.error.toJSON() };
      return { offset, id: answer.task.id, created: answer.task.created };
    });
    all.add(entries);
    created += entries.filter((entry) => entry.created === true).length;
    const found = entries.flatMap(({ id, created }, index) => (created === false ? id === requests[index]?.id : []));
    repeats += found.filter((isOwnId) => isOwnId).length;
    joined += found.filter((isOwnId) => !isOwnId).length;
    const lastError = entries.at(-1)?.error;
    // Its details are about one task, and the rest are never sent.
    if (lastError && stopsTheRest(lastError)) fault = { ...lastError, details: {} };
  }
  if (!terminal.json) {
    const there = repeats > 0 ? `; ${repeats} already there` : "";
    const merged = joined > 0 ? `; ${joined} joined a task with the same key` : "";
    terminal.note(`${count(created, "task")} submitted${there}${merged}.`);
  }
  return all;
}

async function awaitAll(cli: Invocation, submitted: PackedPages<Entry>, waitTimeout: string | undefined) {
  const client = await cli.client();
  const limitMs = waitTimeout === undefined ? undefined : parseDuration(waitTimeout);
  let deadline: number | undefined;
  const all = new PackedPages<Entry>();
  let ended = 0;
  for (const page of submitted) {
    // One limit covers every page. A wait whose time is up still reads its task once.
    const timeout = deadline === undefined ? limitMs : Math.max(1, Math.ceil(deadline - performance.now()));
    if (limitMs !== undefined) deadline ??= performance.now() + limitMs;
    const withResult = async (entry: Entry): Promise<Entry> => {
      try {
        if (entry.id === undefined) return entry;
        return { ...entry, state: "completed", result: safeJson(await client.task(entry.id).result({ timeout }), 0) };
      } catch (error) {
        return { ...entry, error: asTaskberthError(error).toJSON() };
      } finally {
        cli.terminal.progress(`${++ended} of ${count(submitted.length, "task")} finished…`);
      }
    };
    const waiting = Promise.all(page.map(withResult));
    const last = page.findLast(({ id }) => id !== undefined)?.id;
    const entries = await (last === undefined ? waiting : whileWatching(cli, client, last, waiting));
    for (const part of inShortPages(entries)) all.add(part);
  }
  return all;
}

/** A page is written as one string, which could not hold many large results. */
function* inShortPages(entries: Entry[]): Generator<Entry[]> {
  let page: Entry[] = [];
  let characters = 0;
  for (const entry of entries) {
    page.push(entry);
    characters += entry.result?.length ?? 0;
    if (characters <= PAGE_CHARACTERS) continue;
    yield page;
    page = [];
    characters = 0;
  }
  if (page.length > 0) yield page;
}

function failureOf(entries: PackedPages<Entry>, source: Source, outcome: string): Failure | undefined {
  const report: string[] = [];
  let failed = 0;
  let code: string | undefined;
  for (const page of entries) {
    for (const { offset, id, error } of page) {
      if (!error) continue;
      failed += 1;
      if (code === undefined || code === "WAIT_TIMEOUT") code = error.code;
      if (failed > REFUSALS_SHOWN) continue;
      const { line } = positionOf(source, offset);
      report.push(`${source.name}, line ${line}${id ? `, task ${id}` : ""}: ${error.message}`);
    }
  }
  if (code === undefined) return undefined;
  return new Failure(
    { code, message: `${failed.toLocaleString("en-US")} of ${count(entries.length, "input")} ${outcome}.` },
    report,
  );
}

function* asLines(entries: PackedPages<Entry>, { wait }: FileFlags): Generator<string> {
  for (const page of entries) {
    const lines = page.flatMap(({ id, result }) => (wait ? (result ?? "null") : id === undefined ? [] : render(id)));
    yield lines.map((line) => `${line}\n`).join("");
  }
}

/** The list of entries, or the failure with that list as its `details.tasks`. */
function* asJson(entries: PackedPages<Entry>, failure: Failure | undefined): Generator<string> {
  const frame = safeJson(failure ? { error: { ...failure.toJSON(), details: { tasks: [] } } } : [], 0);
  const endOfList = frame.lastIndexOf("]");
  yield frame.slice(0, endOfList);
  let separator = "";
  for (const page of entries) {
    yield separator + page.map(entryJson).join(",");
    separator = ",";
  }
  yield `${frame.slice(endOfList)}\n`;
}

function entryJson({ offset: _, result, ...entry }: Entry): string {
  const json = safeJson(entry, 0);
  return result === undefined ? json : `${json.slice(0, -1)},"result":${result}}`;
}
