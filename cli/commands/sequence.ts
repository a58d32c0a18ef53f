import { SEQUENCE_LIMITS, type SequenceDescription } from "../../shared/protocol/sequences.ts";
import { quote } from "../../shared/protocol/text.ts";
import { commandWriter } from "../explain/finding.ts";
import { explainBlockage } from "../explain/survey.ts";
import { fileArgument, hasPayload, type PayloadFlags, payloadArgument } from "../flags/payloads.ts";
import { asTaskOptions, type TaskOptionFlags } from "../flags/tasks.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { badUsage } from "../output/failure.ts";
import { answerList, collect } from "../output/listing.ts";
import { record, table } from "../output/table.ts";
import type { Text } from "../output/text.ts";
import { atLevel, findingsView } from "../output/views.ts";
import { count } from "../output/words.ts";
import { checkedPayload, parseInputs } from "../submitting/input-file.ts";
import { optionsView } from "./tasks.ts";

interface CreateFlags extends TaskOptionFlags {
  queue: string;
  activity: string;
  concurrency?: number;
  maxAhead?: number;
  startAfter?: number;
}

export async function list(cli: Invocation): Promise<void> {
  answerList(cli.terminal, "sequence", await collect((await cli.client()).sequences.list()), (sequences) =>
    table(sequences, {
      SEQUENCE: ({ name }) => name,
      STATE: stateView,
      CHECKPOINT: ({ checkpoint }) => checkpoint,
      HEAD: ({ head }) => head,
      RUNNING: ({ running }) => running,
      QUEUE: ({ queue }) => queue,
      ACTIVITY: ({ activity }) => activity,
    }),
  );
}

export async function describe(cli: Invocation, name: string): Promise<void> {
  const sequence = await (await cli.client()).sequences.describe(name);
  cli.terminal.answer(sequence, [
    ...record({
      Sequence: name,
      State: stateView(sequence),
      Queue: sequence.queue,
      Activity: sequence.activity,
      Options: optionsView(sequence.options),
      Head: sequence.head,
      Checkpoint: sequence.checkpoint,
      Running: `${sequence.running} of at most ${sequence.concurrency}, no more than ${sequence.maxAhead} ahead`,
      "Task ids": `${sequence.taskIdPrefix}INDEX`,
    }),
    ...findingsView(explainBlockage(sequence, { command: commandWriter(cli.target) }), cli.terminal.width),
  ]);
}

export async function create(cli: Invocation, name: string, flags: CreateFlags): Promise<void> {
  await (await cli.client()).sequences.create({ name, ...asTaskOptions(flags) });
  await describe(cli, name);
}

export async function append(
  cli: Invocation,
  name: string,
  json: string | undefined,
  { file, expectedHead, ...flags }: PayloadFlags & { file?: string; expectedHead?: number },
): Promise<void> {
  if ((file !== undefined) === hasPayload(json, flags)) throw badUsage("Give either one input or --file.");
  const inputs =
    file === undefined ? [await payloadArgument(cli.io, json, flags)] : await inputsToAppend(cli, file, flags);
  const { first, last } = await (await cli.client()).sequences.append(name, inputs, { expectedHead });
  cli.terminal.answer({ first, last }, [`${count(inputs.length, "item")} appended; the head is ${last}.`]);
}

async function inputsToAppend(cli: Invocation, file: string, flags: PayloadFlags): Promise<unknown[]> {
  const source = await fileArgument(file, cli.io);
  const inputs = parseInputs(source, (json) => checkedPayload(json, flags), SEQUENCE_LIMITS.appendItems);
  return Array.from(inputs, ({ value }) => value);
}

export async function advance(cli: Invocation, name: string, wanted: number): Promise<void> {
  const { head } = await (await cli.client()).sequences.advance(name, wanted);
  cli.terminal.answer({ name, head }, [`The head of ${quote(name)} is ${head}.`]);
}

export async function stop(
  cli: Invocation,
  name: string,
  { wait, waitTimeout }: { wait?: boolean; waitTimeout?: string },
): Promise<void> {
  cli.terminal.progress("Stopping…");
  await (await cli.client()).sequences.stop(name, { wait: wait || waitTimeout !== undefined, timeout: waitTimeout });
  await describe(cli, name);
}

export async function start(cli: Invocation, name: string): Promise<void> {
  await (await cli.client()).sequences.start(name);
  await describe(cli, name);
}

export async function retry(cli: Invocation, name: string, index: number): Promise<void> {
  await (await cli.client()).sequences.retry(name, index);
  cli.terminal.answer({ name, index, retried: true }, [`Item ${index} of ${quote(name)} will run again.`]);
}

export async function skip(cli: Invocation, name: string, index: number): Promise<void> {
  await (await cli.client()).sequences.skip(name, index);
  cli.terminal.answer({ name, index, skipped: true }, [`Item ${index} of ${quote(name)} is skipped.`]);
}

export async function remove(cli: Invocation, name: string, { yes }: { yes?: boolean }): Promise<void> {
  const { sequences } = await cli.client();
  const { checkpoint, head } = await sequences.describe(name);
  await cli.terminal.confirm(
    `Delete the sequence ${quote(name)}, with its checkpoint of ${checkpoint} and head of ${head}?`,
    yes,
  );
  await sequences.delete(name);
  cli.terminal.answer({ name, deleted: true }, [`${quote(name)} is deleted.`]);
}

function stateView({ blockedAt, stopped, checkpoint, head }: SequenceDescription): Text {
  if (blockedAt !== undefined) return atLevel("stuck", `blocked at ${blockedAt}`);
  return stopped ? atLevel("held", "stopped") : atLevel("fine", checkpoint < head ? "running" : "caught up");
}
