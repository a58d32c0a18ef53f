import * as z from "zod";
import { fields, payload, taskId } from "./fields.ts";
import { token, workerId } from "./workers.ts";

/** It may be longer than a name that a handler gives, so that an SDK can derive one from another. */
const stepName = taskId;

const step = z.object({ name: z.string(), result: payload });
export type Step = z.output<typeof step>;

export const stepReport = fields({ worker: workerId, token, taskId, name: stepName, result: payload });

export const stepAnswer = z.object({
  stored: z.boolean(),
  /** What was stored under that name already, if anything was. It stands in place of the result that was sent. */
  earlier: step.optional(),
});
export type StepAnswer = z.output<typeof stepAnswer>;

/** A run asks for its task's steps, from the one whose name follows `after`. */
export const stepsRequest = fields({ worker: workerId, token, taskId, after: stepName.optional() });

/** Some steps, in the order of their names. `next` is what to give as `after` for more. */
export const stepsPage = z.object({ steps: z.array(step), next: z.string().optional() });
export type StepsPage = z.output<typeof stepsPage>;
