// A job is a task and all that descends from it, by `continueWith` and by `fork`.

import * as z from "zod";
import { errorData, schemaOf } from "./answers.ts";
import { sumOf } from "./collections.ts";
import { type ErrorData, TaskberthError } from "./errors.ts";
import { duration, fields, integer, list, name, oneOf, payload } from "./fields.ts";
import type { Path } from "./json.ts";
import { LIMITS } from "./limits.ts";
import { requireFewObjects } from "./packing.ts";
import { optionChangeFields } from "./tasks.ts";

/** A task that a handler starts: a continuation, a child or a join. It inherits the options that it does not give. */
export const continuation = fields({
  activity: name,
  input: payload,
  queue: name.optional(),
  delay: duration().optional(),
  ...optionChangeFields,
});
export type Continuation = z.output<typeof continuation>;

export const forkFields = {
  children: list(continuation, 0, LIMITS.forkChildren),
  /** Runs once all the children have ended. Without it, the job's result is the array of their results. */
  join: continuation.optional(),
  /** How many children may be unfinished at once; by default, all. */
  concurrency: integer(1, Number.MAX_SAFE_INTEGER).optional(),
  /** Whether a child that fails for good or is cancelled ends the job, which is the default, or lets the others go on. */
  onFailure: oneOf(["cancel", "continue"]).optional(),
};
export type ForkRequest = z.output<z.ZodObject<typeof forkFields>>;

export const bytesOf = (task: Continuation) => Buffer.byteLength(JSON.stringify(task));
export const continuationsOf = ({ children, join }: ForkRequest) => (join ? [...children, join] : children);

/** The request with each of its inputs replaced. */
export function mapInputs<Request extends ForkRequest>(
  request: Request,
  replace: (input: unknown, place: Path) => unknown,
): Request {
  const replaced = (task: Continuation, ...place: Path) => ({
    ...task,
    input: replace(task.input, [...place, "input"]),
  });
  const children = request.children.map((child, index) => replaced(child, "children", index));
  return { ...request, children, join: request.join && replaced(request.join, "join") };
}

/** Throws where a fork, with its inputs as they travel, is too large. */
export function checkFork(request: ForkRequest): void {
  const inputs = continuationsOf(request).map(({ input }) => input);
  requireFewObjects(inputs, "The fork");
  const bytes = sumOf(continuationsOf(request), bytesOf);
  if (bytes <= LIMITS.forkBytes) return;
  const message =
    `The fork's children are ${bytes} bytes of JSON; the limit is ${LIMITS.forkBytes} (4 MiB). ` +
    "Pass keys in place of data, or let each child fork a part.";
  throw new TaskberthError("PAYLOAD_TOO_LARGE", message);
}

/** How one child ended. Where it was continued, that is how its last task did. */
export interface ChildOutcome {
  index: number;
  id: string;
  state: "completed" | "failed" | "cancelled";
  result?: unknown;
  error?: ErrorData;
}

export const childOutcome = schemaOf<ChildOutcome>()({
  index: z.int(),
  id: z.string(),
  state: z.enum(["completed", "failed", "cancelled"]),
  result: payload,
  error: errorData.optional(),
});

/** Some children, in order. `next` is the index from which to ask for more. */
export const childrenPage = z.object({ children: z.array(childOutcome), next: z.int().optional() });
export type ChildrenPage = z.output<typeof childrenPage>;

/** How a job ended, as its cleanup is told. `id` is that of the job's first task. */
export interface JobEnding {
  id: string;
  state: "failed" | "cancelled";
  error: ErrorData;
}

export const jobEnding = schemaOf<JobEnding>()({
  id: z.string(),
  state: z.enum(["failed", "cancelled"]),
  error: errorData,
});
