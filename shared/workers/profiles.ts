import type { Context } from "../context.ts";
import { readKeptCordon } from "./cordons.store.ts";
import type { Profile } from "./worker.rules.ts";
import { readWorker } from "./worker.store.ts";

/** What a worker registered with. That never changes, so a container reads it once. */
export async function profileOf(ctx: Context, id: string): Promise<Profile | undefined> {
  const profile = ctx.memory.profiles.get(id) ?? (await readWorker(ctx.table, id));
  if (profile) ctx.memory.profiles.set(id, profile);
  return profile;
}

/** The namespace in which anything is known of a worker. Of one that has expired, only its cordon can be. */
export async function namespaceOfWorker(ctx: Context, id: string): Promise<string | undefined> {
  const known = (await profileOf(ctx, id)) ?? (await readKeptCordon(ctx.table, id));
  return known?.namespace;
}
