import type { Context } from "../context.ts";
import { refuseEnvelope } from "../features/intake/envelopes.rules.ts";
import {
  listSetAside,
  readBody,
  removeSetAside,
  SET_ASIDE,
  type SetAside,
  saveSetAside,
  setAsideKey,
} from "../features/intake/set-aside.store.ts";
import { sendWaiting, waitingSchema } from "../features/intake/waiting.ts";
import { NOT_ACCEPTING } from "../matching/waiting.rules.ts";
import { isoTime } from "../protocol/clock.ts";
import { type ErrorData, reviveError, TaskberthError } from "../protocol/errors.ts";
import { parseExactJson } from "../protocol/exact-json.ts";
import type { SetAsideMessage } from "../protocol/intake.ts";
import { encodePayload, type Path } from "../protocol/json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { DEFAULT_NAMESPACE } from "../protocol/operation.ts";
import { formOf, fromText, fromValue } from "../protocol/packing.ts";
import { intakeMessage, type Page, type SubmitAnswer } from "../protocol/tasks.ts";
import { quote } from "../protocol/text.ts";
import { validate } from "../protocol/validate.ts";
import { writtenTextAt } from "../protocol/written-text.ts";
import type { NewTask } from "../tasks/fields.rules.ts";
import { accept, toTask } from "./submit.ts";

/** As its sender sent it. */
interface Message {
  id: string;
  body: string;
}

type Answer = { ok: true; id: string; namespace: string; created: boolean } | { ok: false; error: ErrorData };

const withoutMark = (body: string) => body.replace(/^\ufeff/, "");
const parseBody = (body: string) => parseExactJson(withoutMark(body), "task");

/** A message that has been round the queue during a drain stands for the one that it wraps. */
function unwrap(message: Message): Message & { since?: number } {
  try {
    const { messageId, since } = waitingSchema.parse(parseBody(message.body));
    const body = writtenTextAt(message.body, ["task"]);
    return body === undefined ? message : { id: messageId, body, since };
  } catch {
    return message;
  }
}

/** The payloads of a message are taken from its text, so that they arrive as they were written. */
function taskOf(ctx: Context, { id, body }: Message): NewTask {
  const written = parseBody(body);
  refuseEnvelope(written);
  const { payloads, ...submission } = validate(intakeMessage, written, "task");
  const exactly = (value: unknown, ...path: Path) => {
    if (value === undefined || (payloads && formOf(value))) return value;
    // This refuses a value that is nested too deeply for its text to be read.
    encodePayload(value, path);
    const exact = fromText(writtenTextAt(withoutMark(body), path) ?? "");
    // Text that is mostly quotes grows as it is packed, and the sender of a message cannot upload it.
    return Buffer.byteLength(JSON.stringify(exact)) > LIMITS.packedBytes ? fromValue(value) : exact;
  };
  const input = exactly(submission.input, "input");
  const cleanup = submission.cleanup && {
    ...submission.cleanup,
    input: exactly(submission.cleanup.input, "cleanup", "input"),
  };
  return toTask(ctx, DEFAULT_NAMESPACE, { ...submission, input, cleanup }, { isPacked: true }, `intake:${id}`);
}

/** A refusal is an answer; a fault is thrown. */
async function submitMessage(ctx: Context, message: Message): Promise<Answer> {
  let task: NewTask;
  try {
    task = taskOf(ctx, message);
  } catch (error) {
    if (error instanceof TaskberthError) return { ok: false, error: error.toJSON() };
    throw error;
  }
  const [answer] = (await accept(ctx, [task])) as [SubmitAnswer];
  return answer.ok ? { ...answer, namespace: task.namespace } : answer;
}

/** Once this returns the message may be deleted: it is a task, is set aside, or is on the queue again. */
export async function takeIn(ctx: Context, delivered: Message): Promise<void> {
  const now = ctx.now();
  const { id, body, since = now } = unwrap(delivered);
  const answer = await submitMessage(ctx, { id, body });
  // Setting aside the repeat of a job that has been deleted would bring its data back.
  if (answer.ok || answer.error.details.deleted) return;
  const { error } = answer;
  if (error.code === NOT_ACCEPTING.code) {
    return sendWaiting(ctx.platform, { messageId: id, since }, writtenTextAt(withoutMark(body), []) ?? "");
  }

  await saveSetAside(ctx.table, { id, at: now, expiresAt: now + ctx.config.failedRetention, error }, body);
  // A duplicate is counted too: the first delivery may have died before its metrics were written.
  ctx.meter.add("IntakeSetAside", 1);
  ctx.log.warn("An intake message was set aside", { messageId: id, code: error.code, cause: error.message });
}

const isKept = (ctx: Context, record: SetAside) => record.expiresAt > ctx.now() && !record.replayedAs;

function describe({ id, at, error, preview, parts }: SetAside, body?: string): SetAsideMessage {
  return { id, setAsideAt: isoTime(at), error, body: body ?? preview, truncated: body === undefined && parts > 0 };
}

async function withBody(ctx: Context, id: string, record: SetAside | undefined) {
  const body = record && isKept(ctx, record) ? await readBody(ctx.table, record) : undefined;
  if (record && body !== undefined) return { record, body };
  throw new TaskberthError("NOT_FOUND", `No intake message ${quote(id)} is set aside.`, { details: { id } });
}

const readRecord = async (ctx: Context, id: string) => (await ctx.table.get(SET_ASIDE, setAsideKey(id)))?.doc;

export async function listMessages(ctx: Context, cursor?: string): Promise<Page<SetAsideMessage>> {
  const page = await listSetAside(ctx.table, cursor);
  return { ...page, items: page.items.filter((record) => isKept(ctx, record)).map((record) => describe(record)) };
}

export async function describeMessage(ctx: Context, id: string): Promise<SetAsideMessage> {
  const { record, body } = await withBody(ctx, id, await readRecord(ctx, id));
  return describe(record, body);
}

export async function replayMessage(ctx: Context, id: string) {
  const record = await readRecord(ctx, id);
  if (record?.replayedAs) return { ...record.replayedAs, created: false };
  const answer = await submitMessage(ctx, { id, body: (await withBody(ctx, id, record)).body });
  const note = (fields: Partial<SetAside>) =>
    ctx.table.change(SET_ASIDE, setAsideKey(id), (doc) => doc && { ...doc, ...fields });
  if (!answer.ok) {
    // A drain is nothing to do with the message.
    if (answer.error.code !== NOT_ACCEPTING.code) await note({ error: answer.error });
    throw reviveError(answer.error);
  }
  const replayedAs = { id: answer.id, namespace: answer.namespace };
  await note({ replayedAs });
  return { ...replayedAs, created: answer.created };
}

export async function deleteMessage(ctx: Context, id: string): Promise<void> {
  const record = await readRecord(ctx, id);
  if (record) await removeSetAside(ctx.table, record);
}
