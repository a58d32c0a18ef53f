import type { Context } from "../context.ts";
import type { Effect, EffectOf, Owed, OwedEffect } from "./effect.ts";

/**
 * Effects run in this order. Vacancies come first, so that a task which gets a permit, or which an outbox creates, can go
 * straight to a slot. Matching waits for such tasks, so that they compete for the slot. Reasons are worked out
 * once matching is over.
 */
export const STAGES = ["vacancies", "permits", "outboxes", "matching", "reviews"] as const;

type Batch<Type extends Effect["type"]> = [EffectOf<Type>, ...EffectOf<Type>[]];

export interface Handler<Type extends Effect["type"]> {
  stage: (typeof STAGES)[number];
  /** Says what it does, for the log. */
  does: string;
  /** Effects with the same key are run by one call. Without it, all of the type are. */
  keyOf?(effect: EffectOf<Type>): string;
  /** Many of them are done more cheaply together by the dispatch function, so a caller waits for a few at the most. */
  sharesReads?: true;
  /** A handler that gets some of its work done in spite of failures gives those beside its effects. */
  run(ctx: Context, effects: Batch<Type>): Promise<Effect[] | { effects: Effect[]; failures: unknown[] } | undefined>;
  /** About how many calls in series it needs, if that is less than a pass does. */
  calls?: number;
  /** Leaves the effect to the dispatch function. Without it, the effect's item has a timer that will do the same. */
  defer?(ctx: Context, effect: EffectOf<Type>): void;
}

export type Handlers<Of extends Effect> = { [Type in Of["type"]]: Handler<Type> };

/** What runs each type of stored effect. A handler is given all that are ready at once, and is safe to repeat. */
export type OwedHandlers<Of extends OwedEffect> = {
  [Type in Of["type"]]: (ctx: Context, effects: readonly Owed<Type>[]) => Promise<Effect[]>;
};
