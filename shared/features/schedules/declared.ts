import type { Context } from "../../context.ts";
import { inParallel } from "../../parallel.ts";
import { batches } from "../../protocol/batches.ts";
import { quote } from "../../protocol/text.ts";
import { digest } from "../../table/digest.rules.ts";
import { removeSchedule, saveDefinition } from "./operations.ts";
import type { ScheduleRef } from "./schedule.rules.ts";
import {
  readDeclarations,
  readSyncedDigest,
  removeDeclarations,
  saveDeclarations,
  saveSyncedDigest,
} from "./schedule.store.ts";

const CHANGES_AT_ONCE = 200;

const idOf = ({ namespace, name }: ScheduleRef) => JSON.stringify([namespace, name]);

/** Gives the schedules for which `step` succeeded: one that is broken does not hold up the rest. */
async function each<Ref extends ScheduleRef>(
  ctx: Context,
  schedules: Ref[],
  step: (schedule: Ref) => Promise<unknown>,
) {
  const succeeded = await inParallel(schedules, (schedule) =>
    ctx.attempt(`apply the configuration to the schedule ${quote(schedule.name)}`, () => step(schedule)),
  );
  return schedules.filter((_, at) => succeeded[at]);
}

/** Adds, changes and removes declared schedules. Whatever it does not finish, the next tick does. */
export async function syncSchedules(ctx: Context): Promise<void> {
  const { table } = ctx;
  const wanted = digest(ctx.config.schedules);
  if ((await readSyncedDigest(table)) === wanted) return;
  // A digest is cleared before its subject changes, or a rollback would find it and leave a half-applied change.
  await saveSyncedDigest(table, undefined);

  const known = await readDeclarations(table);
  const inForce = new Map(known.map((declaration) => [idOf(declaration), declaration.digest]));
  const declared = new Set(ctx.config.schedules.map(idOf));
  const changed = ctx.config.schedules.filter((schedule) => inForce.get(idOf(schedule)) !== digest(schedule));
  const dropped = known.filter((declaration) => !declared.has(idOf(declaration)));
  const forget = (schedules: ScheduleRef[]) =>
    saveDeclarations(
      table,
      schedules.map(({ namespace, name }) => ({ namespace, name })),
    );

  let left = changed.length + dropped.length;
  for (const batch of batches(dropped, CHANGES_AT_ONCE)) {
    if (!ctx.hasTime()) return;
    await forget(batch);
    const removed = await each(ctx, batch, (schedule) => removeSchedule(ctx, schedule, { onlyDeclared: true }));
    await removeDeclarations(table, removed);
    left -= removed.length;
  }
  for (const batch of batches(changed, CHANGES_AT_ONCE)) {
    if (!ctx.hasTime()) return;
    await forget(batch);
    const saved = await each(ctx, batch, (schedule) => saveDefinition(ctx, schedule.namespace, schedule, true));
    await saveDeclarations(
      table,
      saved.map((schedule) => ({ namespace: schedule.namespace, name: schedule.name, digest: digest(schedule) })),
    );
    left -= saved.length;
  }
  if (left === 0) await saveSyncedDigest(table, wanted);
}
