import * as z from "zod";
import type { Owed, OwedEffect } from "../effects/effect.ts";
import { canonicalJson } from "../protocol/json.ts";
import { SECOND } from "../protocol/limits.ts";

/** The effects that an item still owes, in the order in which they must run. An item that owes none has no outbox. */
export interface Outbox {
  effects: OwedEffect[];
  /** When a timer takes the outbox over from the writer. */
  dueAt: number;
}

export const outboxSchema: z.ZodType<Outbox> = z.object({
  effects: z.array(z.custom<OwedEffect>((effect) => typeof Object(effect).type === "string")),
  dueAt: z.number(),
});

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
