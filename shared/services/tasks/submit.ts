import { inParallel, together } from "../../parallel.ts";
import { isoTime } from "../../protocol/clock.ts";
import { groupBy } from "../../protocol/collections.ts";
import { queueConfig } from "../../protocol/config.ts";
import { formatDuration } from "../../protocol/duration.ts";
import { type ErrorData, reviveError, TaskberthError } from "../../protocol/errors.ts";
import { randomId } from "../../protocol/ids.ts";
import { encodePayload } from "../../protocol/json.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { type Submission, type SubmitAnswer, submission } from "../../protocol/tasks.ts";
import { quote } from "../../protocol/text.ts";
import { validate } from "../../protocol/validate.ts";
import { type AddressRef, addressId } from "../../rules/census.ts";
import { errorData } from "../../rules/endings.ts";
import { queueId } from "../../rules/queue.ts";
import type { Task } from "../../rules/task.ts";
import { NOT_ACCEPTING } from "../../rules/waiting.ts";
import { isDraining } from "../../store/deployment.ts";
import { readQueue } from "../../store/queues.ts";
import { findTasks } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { cachedPool } from "../workers/census.ts";
import { admit, digestOf, type TaskRequest } from "./admit.ts";
import { undeclared } from "./declarations.ts";

/** Checks what a schema cannot, and throws the refusal. `id` is used where the submission has none. */
export function toRequest(ctx: Context, namespace: string, parsed: Submission, id?: string): TaskRequest {
  const { queue, activity, input, id: ownId, namespace: ownNamespace, delay, runAt, ...options } = parsed;
  encodePayload(input, "input");
  const now = ctx.now();
  if (runAt !== undefined && runAt - now > LIMITS.longestWaitMs) {
    const rule = `must be at most ${formatDuration(LIMITS.longestWaitMs)} ahead`;
    throw new TaskberthError("INVALID_REQUEST", `Invalid task: runAt ${rule}; got ${quote(isoTime(runAt))}.`, {
      details: { field: "runAt" },
    });
  }
  const identity = { namespace: ownNamespace ?? namespace, id: ownId ?? id ?? randomId(ctx.random) };
  return { ...identity, queue, activity, input, options, runAt: delay ? now + delay : runAt };
}

function answerFor(request: TaskRequest, task: Task, created: boolean, conflict: boolean): SubmitAnswer {
  if (!conflict) return { ok: true, id: task.id, created };
  const field = task.queue !== request.queue ? "queue" : task.activity !== request.activity ? "activity" : "input";
  const message = `Task ${quote(task.id)} already exists with a different ${field}. Use a new id for new work.`;
  return { ok: false, error: errorData("ID_CONFLICT", message, { id: task.id, field }) };
}

function addressFor(ctx: Context, { namespace, queue, activity, options }: TaskRequest): AddressRef {
  return { namespace, queue, activity, node: options.node ?? queueConfig(ctx.config, namespace, queue).defaults.node };
}

/** A repeat of an accepted submit succeeds whatever has changed since; only new work is refused. */
async function refuse(
  ctx: Context,
  requests: TaskRequest[],
  error: ErrorData,
  answers: Map<TaskRequest, SubmitAnswer>,
) {
  const founds = await findTasks(ctx.table, requests);
  for (const [index, request] of requests.entries()) {
    const task = founds[index]?.task;
    const conflict = task?.digest !== digestOf(request, encodePayload(request.input, "input"));
    const drained = error === NOT_ACCEPTING && conflict;
    answers.set(request, task && !drained ? answerFor(request, task, false, conflict) : { ok: false, error });
  }
  return founds.some(({ task }) => !task);
}

/** Accepts or refuses callers' new work, with an answer for each. */
export async function accept(ctx: Context, requests: readonly TaskRequest[]): Promise<SubmitAnswer[]> {
  const queues = groupBy(requests, queueId).map(([request]) => request);
  const [draining, views] = await together(
    isDraining(ctx.table),
    inParallel(queues, async (queue) => [queueId(queue), await readQueue(ctx.table, ctx.config, queue)] as const),
    inParallel(queues, (queue) => cachedPool(ctx, queue)),
  );

  const answers = new Map<TaskRequest, SubmitAnswer>();
  await inParallel(
    groupBy(requests, (request) => addressId(addressFor(ctx, request))),
    async (group) => {
      const refusal = draining ? undefined : await undeclared(ctx, addressFor(ctx, group[0]));
      if (draining) await refuse(ctx, group, NOT_ACCEPTING, answers);
      else if (refusal && (await refuse(ctx, group, refusal.error, answers))) await refusal.announce();
    },
  );

  const welcome = requests.filter((request) => !answers.has(request));
  for (const [index, { task, created, conflict }] of (await admit(ctx, welcome, new Map(views))).entries()) {
    const request = welcome[index] as TaskRequest;
    answers.set(request, answerFor(request, task, created, conflict));
  }
  return requests.map((request) => answers.get(request) as SubmitAnswer);
}

/** One bad entry is refused alone. */
export async function submit(ctx: Context, namespace: string, entries: readonly unknown[]): Promise<SubmitAnswer[]> {
  const checked = entries.map((entry) => {
    try {
      return toRequest(ctx, namespace, validate(submission, entry, "task"));
    } catch (error) {
      if (error instanceof TaskberthError) return error;
      throw error;
    }
  });
  const answers = await accept(
    ctx,
    checked.filter((entry): entry is TaskRequest => !(entry instanceof TaskberthError)),
  );
  let next = 0;
  return checked.map((entry) =>
    entry instanceof TaskberthError ? { ok: false, error: entry.toJSON() } : (answers[next++] as SubmitAnswer),
  );
}

interface CallerRequest {
  requestId: string;
  kind: "call" | "query";
  queue: string;
  activity: string;
  input?: unknown;
  node?: string;
  timeout: number;
}

/** Starts the task behind a `call` or `query`. */
export async function startRequest(ctx: Context, namespace: string, caller: CallerRequest): Promise<{ id: string }> {
  const { requestId, kind, queue, activity, input, node, timeout } = caller;
  const id = `call:${requestId}`;
  const request = { kind, deadline: ctx.now() + timeout };
  const [answer] = await accept(ctx, [{ namespace, id, queue, activity, input, options: { node, timeout }, request }]);
  if (answer && !answer.ok) throw reviveError(answer.error);
  return { id };
}
