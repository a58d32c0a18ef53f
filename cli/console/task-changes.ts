import type { Client } from "../../sdk/index.ts";
import { compactJson } from "../../shared/files/written-json.ts";
import { inParallel } from "../../shared/parallel.ts";
import { asTaskberthError, TaskberthError } from "../../shared/protocol/errors.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { WrittenJson } from "../../shared/protocol/written-payload.ts";
import { REQUESTS_AT_ONCE } from "../output/listing.ts";
import { hasMovedOn } from "../tasks/bulk.ts";
import { type MoveForm, readMoveForm } from "./move-form.ts";
import type { BulkVerb } from "./task-list.ts";

/** A task as the operator saw it. `run` grows each time that it is handed to a worker. */
interface Seen {
  id: string;
  run: number;
}

function standing({ state, continuedAs }: TaskDescription): string {
  if (continuedAs !== undefined) return `has been continued as ${quote(continuedAs)}`;
  return state === "completed" || state === "failed" ? `has ${state}` : `is ${state}`;
}

const refusal = (message: string) => new TaskberthError("INVALID_STATE", message);

/** The task's handle, unless it has run since the operator saw it. `undone` says what is then not done. */
async function asSeen(client: Client, namespace: string, { id, run }: Seen, undone: string) {
  const task = client.task(id, { namespace });
  const before = await task.describe();
  if (before.run === run) return task;
  throw refusal(`${quote(id)} has run again since it was shown, and ${standing(before)}. ${undone}`);
}

export async function retryTask(client: Client, namespace: string, seen: Seen): Promise<string> {
  const task = await asSeen(client, namespace, seen, "It was not retried.");
  await task.retry();
  return `${quote(seen.id)} will run again.`;
}

export async function runTaskNow(client: Client, namespace: string, seen: Seen): Promise<string> {
  const task = await asSeen(client, namespace, seen, "Nothing was changed.");
  await task.runNow();
  return `${quote(seen.id)} is no longer delayed.`;
}

export async function moveTask(client: Client, namespace: string, form: Seen & MoveForm): Promise<string> {
  const move = readMoveForm(form);
  const task = await asSeen(client, namespace, form, "It was not moved.");
  const { moved } = move ? await task.move(move) : { moved: false };
  return `${quote(form.id)} ${moved ? "is moved" : "asked for that already"}.`;
}

export async function cancelTask(client: Client, namespace: string, id: string): Promise<string> {
  const task = client.task(id, { namespace });
  const before = await task.describe();
  if (before.state === "cancelled") throw refusal(`${quote(id)} had already been cancelled.`);
  const { state } = await task.cancel();
  if (state !== "cancelled") throw refusal(`${quote(id)} had already ${state}, so nothing was cancelled.`);
  return (before.continuedAs ?? before.waitsForChildren) === undefined
    ? `${quote(id)} is cancelled.`
    : `The job of ${quote(id)} is cancelled.`;
}

export async function deleteJob(client: Client, namespace: string, id: string): Promise<string> {
  const { pending } = await client.task(id, { namespace }).delete();
  return pending
    ? `The job of ${quote(id)} will be erased once its cleanup or its handler has ended.`
    : `The job of ${quote(id)} is deleted.`;
}

/**
 * Answers only the `suspension` that the operator saw: the control plane refuses the resume once that is over. The task
 * is looked at first for its key, and to say what has become of it.
 */
export async function resumeTask(
  client: Client,
  namespace: string,
  { id, suspension, json }: { id: string; suspension: string; json: string },
): Promise<string> {
  const value = json.trim() === "" ? undefined : new WrittenJson(compactJson({ name: "The value", text: json }));
  const task = client.task(id, { namespace });
  const before = await task.describe();
  if (before.suspension !== suspension) {
    const now = before.state === "suspended" ? "now waits for another resume" : standing(before);
    throw refusal(`${quote(id)} has stopped waiting for this answer, and ${now}. Your value was not sent.`);
  }
  await task.resume(value, { key: before.suspendedOn, suspension });
  return `${quote(id)} was sent your resume, and has stopped waiting.`;
}

export interface Tally {
  changed: number;
  /** Tasks that had ended, been retried or expired when their turn came. */
  movedOn: number;
  /** The fault that stopped the work, where one did. */
  error?: string;
}

/** Gives the counts so far even where a fault stops the work, since those tasks stay changed. */
export async function changeTasks(client: Client, namespace: string, verb: BulkVerb, ids: string[]): Promise<Tally> {
  const tally: Tally = { changed: 0, movedOn: 0 };
  async function apply(id: string): Promise<boolean> {
    const task = client.task(id, { namespace });
    if (verb === "cancel") return (await task.cancel()).state === "cancelled";
    await task.retry();
    return true;
  }
  async function attempt(id: string): Promise<void> {
    try {
      const changed = await apply(id);
      tally[changed ? "changed" : "movedOn"]++;
    } catch (cause) {
      if (!hasMovedOn(cause)) throw cause;
      tally.movedOn++;
    }
  }
  try {
    await inParallel(ids, attempt, REQUESTS_AT_ONCE);
    return tally;
  } catch (cause) {
    return { ...tally, error: asTaskberthError(cause).message };
  }
}
