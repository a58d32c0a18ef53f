// A task's steps are an annex, with one item for each. An item is never replaced, so every run is given the same result.

import * as z from "zod";
import type { Context } from "../../context.ts";
import { digest } from "../../table/digest.rules.ts";
import { expr } from "../../table/expression.ts";
import { joinKey, sortable } from "../../table/keys.ts";
import { decode, type ItemType, type Table } from "../../table/table.ts";
import { holdObjects } from "../../tasks/payloads.ts";
import type { Task } from "../../tasks/task.rules.ts";

const stepSchema = z.object({
  name: z.string(),
  result: z.unknown().optional(),
  storedAt: z.number(),
  holds: z.array(z.string()).optional(),
});
type StoredStep = z.output<typeof stepSchema>;
const STEP: ItemType<StoredStep> = { schema: stepSchema };

const STEPS_PER_READ = 1000;

/** A later task with the same id has an annex of its own. */
export const annexIdOf = ({ id, createdAt }: Task): string => digest([id, createdAt]);

export const stepsPk = (task: Task): string => joinKey("SP", task.namespace, annexIdOf(task));

/** Steps that a retry has forgotten stay in the annex, under the number of an earlier run. */
const stepSk = (since: number, name: string) => `S#${sortable(since)}#${name}`;

/** Stores a step, unless there is one of that name. In that case it gives that one. */
export async function putStep(ctx: Context, task: Task, since: number, step: StoredStep) {
  const key = { pk: stepsPk(task), sk: stepSk(since, step.name) };
  const holds = await holdObjects(ctx, { ...key, namespace: task.namespace }, [step.result]);
  if (await ctx.table.put(STEP, key, { ...step, holds })) return undefined;
  const earlier = (await ctx.table.get(STEP, key))?.doc;
  await ctx.payloads.remove(holds?.filter((ref) => !earlier?.holds?.includes(ref)) ?? []);
  return earlier;
}

/** The steps that come after a name: as many as one read gives, and whether there may be more. */
export async function readSomeSteps(table: Table, task: Task, after = "") {
  if (task.stepsSince === undefined) return { steps: [], hasMore: false };
  // No name ends in a space, or holds a character that sorts before one.
  const [from, to] = [stepSk(task.stepsSince, `${after} `), stepSk(task.stepsSince + 1, "")];
  const keys = [expr`pk = ${stepsPk(task)}`, expr`sk BETWEEN ${from} AND ${to}`];
  let wasCutShort = false;
  const enough = ({ length }: readonly unknown[]) => {
    wasCutShort = length > 0;
    return wasCutShort;
  };
  const items = await table.requests.query({ keys, limit: STEPS_PER_READ, enough });
  const steps = items.map((item) => decode(STEP, item).doc);
  return { steps, hasMore: wasCutShort || items.length === STEPS_PER_READ };
}
