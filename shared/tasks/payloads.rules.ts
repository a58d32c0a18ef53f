import * as z from "zod";
import type { OwedEffect } from "../effects/effect.ts";
import { present } from "../protocol/collections.ts";
import { DAY } from "../protocol/limits.ts";
import { stillOwed } from "../table/outbox.rules.ts";
import type { RuleContext } from "./endings.rules.ts";
import type { NewTask, Payload } from "./fields.rules.ts";
import type { Draft } from "./task.rules.ts";

/** The fields that a task already has when it is created. */
type FirstPayloads = Pick<NewTask, "input" | "headers" | "resumes" | "cleanup">;

export function firstPayloads({ input, headers, resumes, cleanup }: FirstPayloads): Payload[] {
  const resumeValues = resumes?.pending.map(({ value }) => value) ?? [];
  return [input, headers, ...resumeValues, cleanup?.input, cleanup?.first?.input].filter(present);
}

/** The payloads that go when the task does. */
export function ownPayloads(task: Draft): Payload[] {
  const result = task.status.state === "completed" ? task.status.result : undefined;
  const errors = task.history?.map(({ rest }) => rest) ?? [];
  return [...firstPayloads(task), task.progress, task.resumeValue, result, ...errors].filter(present);
}

/** A task's own payloads, and those that it holds for tasks that it is still to create. */
export function heldPayloads(task: Draft): Payload[] {
  const toPassOn = stillOwed(task, "createTask").flatMap((effect) => firstPayloads(effect.task));
  return [...ownPayloads(task), ...toPassOn];
}

/** The names of those payloads that are items of their own. */
export function refsOf(payloads: readonly (Payload | undefined)[]): string[] {
  return payloads.flatMap((payload) => (payload && "ref" in payload ? [payload.ref] : []));
}

/** The task with some of the payloads that it holds replaced. */
export function replacePayloads(task: Draft, replacements: ReadonlyMap<Payload, Payload>): Draft {
  if (replacements.size === 0) return task;
  const swap = (payload?: Payload) => payload && (replacements.get(payload) ?? payload);
  const swapFirst = ({ input, headers, resumes, cleanup }: FirstPayloads) => ({
    input: swap(input),
    headers: swap(headers),
    cleanup: cleanup && { ...cleanup, input: swap(cleanup.input) },
    resumes: resumes && {
      ...resumes,
      pending: resumes.pending.map((early) => ({ ...early, value: swap(early.value) })),
    },
  });
  const swapOwed = (effect: OwedEffect) =>
    effect.type === "createTask" ? { ...effect, task: { ...effect.task, ...swapFirst(effect.task) } } : effect;
  const { status, outbox } = task;
  return {
    ...task,
    ...swapFirst(task),
    progress: swap(task.progress),
    resumeValue: swap(task.resumeValue),
    history: task.history?.map((run) => ({ ...run, rest: swap(run.rest) })),
    status: status.state === "completed" ? { ...status, result: swap(status.result) } : status,
    outbox: outbox && { ...outbox, effects: outbox.effects.map(swapOwed) },
  };
}

/** What a payload item was stored for, or has been passed on to. */
export const holderSchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("task"), namespace: z.string(), id: z.string() }),
  z.object({ type: z.literal("schedule"), namespace: z.string(), name: z.string() }),
  // An item that has payloads in its document, such as a step. It names its holds on their objects.
  z.object({ type: z.literal("item"), namespace: z.string(), pk: z.string(), sk: z.string() }),
]);
export type Holder = z.output<typeof holderSchema>;

/** What a payload item says of itself, so that it can be removed even if its holder never refers to it. */
export interface Ownership {
  holder: Holder;
  /** The link of a chain that it was last passed on to; 0 until then. */
  link: number;
  savedAt: number;
  /** When to see whether its holder still holds it. */
  auditAt: number;
}

/** The first audit comes after most tasks have removed their own payloads, and those of a burst are spread over a day. */
export function newOwnership(holder: Holder, { now, config, random }: RuleContext): Ownership {
  return { holder, link: 0, savedAt: now, auditAt: Math.ceil(now + config.retention + (1 + random()) * DAY) };
}

/** An audit is billed on the whole item, so each waits until the item is twice as old. */
export const nextAudit = ({ savedAt }: Ownership, now: number): number => Math.ceil(now + (now - savedAt));
