import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { table } from "../output/table.ts";
import { bold, dim, type Text } from "../output/text.ts";
import { childrenBar } from "../output/views.ts";
import { count } from "../output/words.ts";
import { type Entry, type Job, outlineOf, readJob } from "../tasks/job-tree.ts";
import { noteOn, stateView } from "./tasks.ts";

/** Room for a fork of the largest size, and as much again. */
const TASKS_READ = 20_000;

interface Line {
  indent: string;
  entry: Entry;
}

export interface JobFlags {
  all?: boolean;
  limit?: number;
}

export async function readJobOf(cli: Invocation, id: string, { limit = TASKS_READ }: JobFlags) {
  const client = await cli.client();
  const task = await client.task(id).describe();
  cli.terminal.progress("Reading the job…");
  return { root: task.root, job: await readJob(client, task, limit) };
}

export function noteIfCutShort({ terminal }: Invocation, job: Job, { limit = TASKS_READ }: JobFlags): void {
  if (job.isWhole || terminal.json) return;
  terminal.note(`Read the job's first ${count(limit, "task")}, and where it stands; raise --limit for more.`);
}

export async function tree(cli: Invocation, id: string, flags: JobFlags): Promise<void> {
  const { root, job } = await readJobOf(cli, id, flags);
  const lines = outlineOf(job, id, flags.all).flatMap((entry) => linesOf(entry, "", ""));
  cli.terminal.answer({ root, whole: job.isWhole, tasks: job.tasks }, draw(lines, id));
  noteIfCutShort(cli, job, flags);
}

/** A branch is drawn to each child. The continuations of a child stand below it, without one. */
const startsBranch = (entry: Entry) => ("task" in entry ? !entry.followsAnother : entry.parent !== undefined);

function linesOf(entry: Entry, indent: string, below: string): Line[] {
  const children = "task" in entry ? entry.children : [];
  const lastBranch = children.findLastIndex(startsBranch);
  const lines = children.flatMap((child, at) => {
    const rail = below + (at < lastBranch ? "│  " : "   ");
    const branch = below + (at < lastBranch ? "├─ " : "└─ ");
    return linesOf(child, startsBranch(child) ? branch : rail, rail);
  });
  return [{ indent, entry }, ...lines];
}

/** The sentences on folded tasks stand outside the table, where they do not widen its first column. */
function draw(lines: Line[], focus: string): Text[] {
  const rows = lines.flatMap(({ indent, entry }) => ("task" in entry ? [{ indent, ...entry }] : []));
  const [heading = "", ...drawn] = table(rows, {
    TASK: ({ indent, task, followsAnother }) => [
      dim(followsAnother ? `${indent}${task.ended ? "cleanup" : "then"} ` : indent),
      task.id === focus ? bold(task.id) : task.id,
    ],
    ACTIVITY: ({ task }) => task.activity,
    QUEUE: ({ task }) => task.queue,
    STATE: ({ task }) => (task.continuedAs === undefined ? stateView(task) : dim("continued")),
    NOTE: ({ task, children }) => (task.children && children.length > 0 ? childrenBar(task.children) : note(task)),
  });
  const remaining = drawn.values();
  return [
    heading,
    ...lines.map(({ indent, entry }) =>
      "task" in entry ? (remaining.next().value ?? "") : dim(`${indent}… ${entry.folded}`),
    ),
  ];
}

const note = (task: TaskDescription) => noteOn(task, Date.now()) ?? "";
