import { TaskberthError } from "../../../shared/protocol/errors.ts";
import { quote } from "../../../shared/protocol/text.ts";

/** A wrong use of batches. Another attempt would repeat it, so it fails its task at once. */
export class BatchMistake extends TaskberthError {
  declare readonly code: "INVALID_REQUEST" | "ACTIVITY_FAILED";
}

export function tooLarge(activity: string, size: number, concurrency: number): BatchMistake {
  const message =
    `The batch activity ${quote(activity)} has a size of ${size}, above the worker's concurrency of ${concurrency}. ` +
    "Each task of a batch takes a slot, so raise the concurrency or lower the size.";
  return new BatchMistake("INVALID_REQUEST", message, { details: { activity, size, concurrency } });
}

export function hasNeeds(activity: string): BatchMistake {
  const message =
    `A task of the batch activity ${quote(activity)} cannot have needs, since a batch runs as one call. ` +
    "Submit it without needs, and choose its workers with requires.";
  return new BatchMistake("INVALID_REQUEST", message);
}

export function usedStep(activity: string): BatchMistake {
  const message = `The batch handler of ${quote(activity)} used ctx.step, which a batch does not have. Go on with ctx.continueWith.`;
  return new BatchMistake("INVALID_REQUEST", message);
}

export function wrongResults(activity: string, returned: unknown, items: number): BatchMistake {
  const given = Array.isArray(returned) ? `a list of ${returned.length}` : `${quote(returned)}, which is not an array,`;
  const message =
    `The batch handler of ${quote(activity)} returned ${given} for a batch of ${items}. ` +
    "Return one result for each item, in order.";
  return new BatchMistake("ACTIVITY_FAILED", message);
}

export function foreignOutcome(activity: string): BatchMistake {
  const message = `The batch handler of ${quote(activity)} gave this task another item's outcome. Make each with its own item's ctx.`;
  return new BatchMistake("ACTIVITY_FAILED", message);
}
