import * as z from "zod";
import { eventSchema } from "../diagnosis/events.rules.ts";
import { batchSchema } from "../features/sequences/progress.rules.ts";
import { canonicalJson } from "../protocol/json.ts";
import { SECOND } from "../protocol/limits.ts";
import { newTaskSchema, storedSeat } from "../tasks/fields.rules.ts";

const sequence = z.object({ namespace: z.string(), name: z.string(), incarnation: z.string() });

/** An effect that must happen. It is stored by the write that causes it, and must be safe to run twice. */
const owedEffect = z.discriminatedUnion("type", [
  z.object({ type: z.literal("publishEvent"), event: eventSchema }),
  z.object({ type: z.literal("createTask"), task: newTaskSchema }),
  // Starts the retention of a task that was being kept.
  z.object({ type: z.literal("releaseTask"), namespace: z.string(), id: z.string() }),
  // Tells the first task of a chain which task is the latest. `expiresAt` is set once that one has ended the chain.
  z.object({
    type: z.literal("updateChain"),
    namespace: z.string(),
    root: z.string(),
    latest: z.object({ id: z.string(), link: z.number() }),
    justCreated: z.boolean(),
    expiresAt: z.number().optional(),
  }),
  // Tells a sequence that the task of one of its items has ended, or has been retried.
  z.object({
    type: z.literal("reportItem"),
    sequence,
    index: z.number(),
    taskId: z.string(),
    completed: z.boolean(),
    at: z.number(),
  }),
  // Has a fork see what its parent and its join now ask of it.
  z.object({ type: z.literal("settleFork"), namespace: z.string(), id: z.string() }),
  // Tells a fork that the last step of one of its children has ended.
  z.object({
    type: z.literal("reportChild"),
    namespace: z.string(),
    taskId: z.string(),
    seat: storedSeat,
    state: z.enum(["completed", "failed", "cancelled"]),
  }),
  // Ties a group's permit to the slot of a handler that may still be running.
  z.object({
    type: z.literal("keepPermit"),
    group: z.object({ namespace: z.string(), key: z.string() }),
    permitId: z.string(),
    slot: z.object({ worker: z.string(), token: z.string() }),
  }),
  // Lets the task go on that waits for a debounced job to end.
  z.object({ type: z.literal("wakeSuccessor"), namespace: z.string(), key: z.string(), at: z.number() }),
  z.object({ type: z.literal("fileInputs"), sequence, batch: batchSchema }),
  z.object({ type: z.literal("startItems"), sequence, indexes: z.array(z.number()) }),
  z.object({ type: z.literal("collectInputs"), sequence, upTo: z.number() }),
]);
export type OwedEffect = z.output<typeof owedEffect>;
export type Owed<Type extends OwedEffect["type"]> = Extract<OwedEffect, { type: Type }>;

/** The effects that an item still owes, in the order in which they must run. An item that owes none has no outbox. */
export const outboxSchema = z.object({
  effects: z.array(owedEffect),
  /** When a timer takes the outbox over from the writer. */
  dueAt: z.number(),
});
export type Outbox = z.output<typeof outboxSchema>;

/** Any kind of item that can owe effects. */
export interface HasOutbox {
  outbox?: Outbox;
}

/** How long a writer has to run the effects that it stored before a timer does. */
const GRACE_MS = 10 * SECOND;

/** Adds effects to the end of an item's outbox. */
export function owe<Doc extends HasOutbox>(doc: Doc, effects: readonly OwedEffect[], now: number): Doc {
  if (effects.length === 0) return doc;
  const outbox = doc.outbox ?? { effects: [], dueAt: now + GRACE_MS };
  return { ...doc, outbox: { ...outbox, effects: [...outbox.effects, ...effects] } };
}

/** The effects of one type that an item still owes. */
export function stillOwed<Type extends OwedEffect["type"]>(doc: HasOutbox | undefined, type: Type): Owed<Type>[] {
  return (doc?.outbox?.effects ?? []).filter((effect): effect is Owed<Type> => effect.type === type);
}

/**
 * Takes effects that have run out of an item's outbox. Others may have been added meanwhile; with `leaveToTimer` a timer
 * runs those at once, and otherwise the caller goes on with them.
 */
export function clearOwed<Doc extends HasOutbox>(
  doc: Doc,
  done: readonly OwedEffect[],
  { now, leaveToTimer }: { now: number; leaveToTimer: boolean },
): Doc {
  const { outbox } = doc;
  if (!outbox) return doc;
  const toClear = done.map(canonicalJson);
  const effects: OwedEffect[] = [];
  for (const effect of outbox.effects) {
    const index = toClear.indexOf(canonicalJson(effect));
    if (index === -1) effects.push(effect);
    else toClear.splice(index, 1);
  }
  if (effects.length === outbox.effects.length) return doc;
  if (effects.length === 0) return { ...doc, outbox: undefined };
  const laterTime = outbox.dueAt > now ? outbox.dueAt : now + GRACE_MS;
  return { ...doc, outbox: { ...outbox, effects, dueAt: leaveToTimer ? now : laterTime } };
}
