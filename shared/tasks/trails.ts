// A job's first task leads to all the others, but a retry or the end of a retention can cut the way to some that are still
// kept. A trail is a small item that leads to those, so that deleting the job finds them.

import * as z from "zod";
import type { Context } from "../context.ts";
import { DAY } from "../protocol/limits.ts";
import type { Options } from "../protocol/tasks.ts";
import { digest } from "../table/digest.rules.ts";
import { joinKey } from "../table/keys.ts";
import { type ItemType, type Stored, withPrefix } from "../table/table.ts";
import { continuedAs } from "./chains.rules.ts";
import { rootOf } from "./jobs.rules.ts";
import { type Draft, hasEnded, type Task, type TaskRef } from "./task.rules.ts";
import type { Found } from "./task.store.ts";

/** Some of a job's tasks: a whole chain by its first task, one task and the links before it, or children of a fork. */
export const branchSchema = z.union([
  z.object({ first: z.string() }),
  z.object({ last: z.string() }),
  z.object({ fork: z.string(), from: z.number(), total: z.number() }),
]);
export type Branch = z.output<typeof branchSchema>;

const trailSchema = z.object({ branch: branchSchema, expiresAt: z.number() });
type Trail = z.output<typeof trailSchema>;
const TRAIL: ItemType<Trail> = { schema: trailSchema, expiresAt: ({ expiresAt }) => expiresAt };

/** The partition key of a job's trails and of its deletion. */
export const jobPk = ({ namespace, id }: TaskRef): string => joinKey("J", namespace, id);

/** The branches that begin at a task, beside its own chain. */
export function branchesAt({ fork, cleanupTask }: Draft): Branch[] {
  const children = fork ? [{ fork: fork.id, from: 0, total: fork.total }] : [];
  return cleanupTask ? [...children, { first: cleanupTask.id }] : children;
}

export function leaveTrail(ctx: Context, job: TaskRef, { retention }: Options, branches: readonly Branch[]) {
  const expiresAt = ctx.now() + (retention ?? Math.max(ctx.config.retention, ctx.config.failedRetention)) + DAY;
  const keyOf = (branch: Branch) => ({ pk: jobPk(job), sk: joinKey("T", digest(branch)) });
  const entries = branches.map((branch) => ({ key: keyOf(branch), doc: { branch, expiresAt } }));
  return ctx.table.putAll(TRAIL, entries);
}

export function readTrails(ctx: Context, job: TaskRef, limit: number): Promise<Stored<Trail>[]> {
  return ctx.table.query(TRAIL, jobPk(job), { ...withPrefix("T"), limit });
}

/** A task that starts over forgets its children, its cleanup and the rest of its chain. */
export async function leaveTrailOfRetry(ctx: Context, { task: before }: Found, draft: Draft): Promise<void> {
  if (!before || !hasEnded(before) || hasEnded(draft)) return;
  const kept = branchesAt(draft).map((branch) => digest(branch));
  const forgotten = branchesAt(before).filter((branch) => !kept.includes(digest(branch)));
  const job = { namespace: before.namespace, id: rootOf(before) };
  await leaveTrail(ctx, job, before.options, [...forgotten, ...oldChainOf(before)]);
}

function oldChainOf(first: Task): Branch[] {
  const next = continuedAs(first);
  return next === undefined ? [] : [{ first: next }];
}
