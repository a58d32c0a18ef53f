import { type DeleteCounts, deleteJobs, seemsLatest } from "../../sdk/client/deletion.ts";
import { Connection } from "../../sdk/connection/connection.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { badUsage } from "../output/failure.ts";
import { count, names } from "../output/words.ts";
import { changeEach } from "../tasks/bulk.ts";
import { type FilterFlags, matching } from "./tasks.ts";

const FOR_GOOD = "This erases every task, payload and stream of a job, and cannot be undone.";
const CANCELLED_FIRST = "An unfinished job is cancelled first.";

export async function remove(cli: Invocation, ids: string[], { yes, ...filter }: FilterFlags & { yes?: boolean }) {
  const byFilter = Object.keys(filter).length > 0;
  if (byFilter === ids.length > 0) throw badUsage("Give either task ids, or a filter such as --tag or --queue.");
  await (byFilter ? removeMatching(cli, filter, yes) : removeEach(cli, [...new Set(ids)], yes));
}

async function removeEach(cli: Invocation, ids: string[], yes: boolean | undefined): Promise<void> {
  const jobs = ids.length === 1 ? "job" : "jobs";
  await cli.terminal.confirm(`${CANCELLED_FIRST} ${FOR_GOOD} Delete the ${jobs} of ${names(ids)}?`, yes);
  const client = await cli.client();
  const counts = { pending: 0 };
  async function apply(id: string): Promise<boolean> {
    const { pending } = await client.task(id).delete();
    if (pending) counts.pending++;
    return true;
  }
  try {
    await changeEach(cli.terminal, ids, { noun: "job", participle: "deleted", apply, counts });
  } finally {
    if (!cli.terminal.json) cli.terminal.note(...remarksOn(counts));
  }
}

async function removeMatching(cli: Invocation, flags: FilterFlags, yes: boolean | undefined): Promise<void> {
  const { terminal } = cli;
  const { tag: tags, ...others } = flags;
  const connection = new Connection(cli.target);
  const left = { unfinished: 0 };
  const listing = () => confirmed(cli, flags, yes, left);
  const onProgress = ({ deleted }: DeleteCounts) => terminal.progress(`${count(deleted, "job")} deleted…`);
  try {
    const found = await deleteJobs(connection, { ...others, tags }, listing, { onProgress });
    const { deleted, pending = 0, unfinished = 0 } = found;
    const counts = { deleted, pending, unfinished: unfinished + left.unfinished };
    terminal.answer(counts, [`${count(counts.deleted, "job")} deleted.`]);
    if (!terminal.json) terminal.note(...remarksOn(counts));
  } finally {
    connection.close();
  }
}

/**
 * The matching tasks, less the unfinished jobs that are counted in `left`. Nothing is deleted before this listing ends,
 * and it ends only once the user has agreed.
 */
async function* confirmed(
  cli: Invocation,
  flags: FilterFlags,
  yes: boolean | undefined,
  left: { unfinished: number },
): AsyncIterable<TaskDescription> {
  const { terminal } = cli;
  const hasTags = flags.tag !== undefined;
  const isByTagsAlone = hasTags && Object.keys(flags).length === 1;
  const jobs = new Set<string>();
  const queues = new Set<string>();
  let found = 0;
  for await (const task of matching(await cli.client(), flags)) {
    terminal.progress(`${count(++found, "task")} found…`);
    const hasEnded = ["completed", "failed", "cancelled"].includes(task.state);
    // A search by tags alone also erases what is left of a job whose latest task has gone.
    if (isByTagsAlone || (seemsLatest(task) && (hasTags || hasEnded))) {
      jobs.add(task.root);
      queues.add(task.queue);
    }
    // A job that was not counted must not be deleted, even if it ends while the question is open.
    if (hasTags || hasEnded) yield task;
    else if (seemsLatest(task)) left.unfinished++;
  }
  if (jobs.size === 0) return;
  const warning = hasTags ? `${CANCELLED_FIRST} ${FOR_GOOD}` : FOR_GOOD;
  await terminal.confirm(`${warning} Delete ${count(jobs.size, "job")} on ${names(queues)}?`, yes);
}

function remarksOn({ pending = 0, unfinished = 0 }: Partial<DeleteCounts>): string[] {
  const later = `Still to be erased, once a cleanup or a handler has ended: ${count(pending, "job")}. That needs no further command.`;
  const leftOut = `Left out: ${count(unfinished, "unfinished job")}. Cancel such a job first, or delete it by its id or by --tag.`;
  return [...(pending > 0 ? [later] : []), ...(unfinished > 0 ? [leftOut] : [])];
}
