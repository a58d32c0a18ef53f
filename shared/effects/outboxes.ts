import type { Context } from "../context.ts";
import { publishEvents } from "../diagnosis/publishing.ts";
import { createTasks } from "../matching/create.ts";
import { releaseTasks } from "../matching/jobs.ts";
import { inParallel, isolatingFailures } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import { clearOutbox } from "../table/outbox.ts";
import { passPayloadsOn } from "../tasks/payloads.ts";
import type { CoreOwedEffect, Effect, EffectOf, Owed, OwedEffect } from "./effect.ts";
import type { OwedHandlers } from "./handler.ts";

const CORE_HANDLERS: OwedHandlers<CoreOwedEffect> = {
  publishEvent: (ctx, effects) =>
    publishEvents(
      ctx,
      effects.map(({ event }) => event),
    ),
  async createTask(ctx, owed) {
    const tasks = owed.map(({ task }) => task);
    const { effects } = await createTasks(ctx, tasks);
    await inParallel(tasks, (task) => passPayloadsOn(ctx, task));
    return effects;
  },
  releaseTask: releaseTasks,
};

function handle<Type extends OwedEffect["type"]>(ctx: Context, type: Type, effects: readonly Owed<Type>[]) {
  const handlers: OwedHandlers<OwedEffect> = { ...CORE_HANDLERS, ...ctx.features.owedEffects };
  return handlers[type](ctx, effects);
}

type Owner = EffectOf<"emptyOutbox">;

const owedBy = ({ stored }: Owner) => stored.doc.outbox?.effects ?? [];

/** The next effects of an outbox: those of one type that follow each other. */
function nextRun(owner: Owner, done: number): OwedEffect[] {
  const left = owedBy(owner).slice(done);
  const end = left.findIndex(({ type }) => type !== left[0]?.type);
  return end === -1 ? left : left.slice(0, end);
}

/**
 * Runs what items owe, and then clears it from their outboxes. Each outbox is run in order and stops at its first
 * failure, while the effects of different items are run together, a type at a time.
 */
export async function emptyOutboxes(
  ctx: Context,
  owners: readonly Owner[],
): Promise<{ effects: Effect[]; failures: unknown[] }> {
  const doneCounts = new Map(owners.map((owner) => [owner, 0]));
  const effects: Effect[] = [];
  const failures: unknown[] = [];
  let active = owners;
  do {
    const runs = active.map((owner) => ({ owner, run: nextRun(owner, doneCounts.get(owner) ?? 0) }));
    const byType = groupBy(runs, ({ run }) => run[0]?.type ?? "");
    const parts = await inParallel(byType, (group) =>
      isolatingFailures(group, async (some) => {
        const owed = some.flatMap(({ run }) => run);
        return owed[0] ? handle(ctx, owed[0].type, owed) : [];
      }),
    );
    const succeeded = parts.flat().flatMap((part) => (part.ok ? part.items : []));
    for (const { owner, run } of succeeded) doneCounts.set(owner, (doneCounts.get(owner) ?? 0) + run.length);
    effects.push(...parts.flat().flatMap((part) => (part.ok ? part.result : [])));
    failures.push(...parts.flat().flatMap((part) => (part.ok ? [] : [part.error])));
    active = succeeded.map(({ owner }) => owner).filter((owner) => doneCounts.get(owner) !== owedBy(owner).length);
  } while (active.length > 0 && ctx.hasTime());

  await inParallel([...doneCounts], async ([owner, count]) => {
    try {
      if (count > 0) effects.push(...(await clearOutbox(ctx, owner, owedBy(owner).slice(0, count))));
    } catch (error) {
      failures.push(error);
    }
  });
  return { effects, failures };
}
