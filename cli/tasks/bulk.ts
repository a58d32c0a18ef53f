import { isTransient } from "../../sdk/connection/connection.ts";
import { inParallel } from "../../shared/parallel.ts";
import { asTaskberthError, type ErrorData } from "../../shared/protocol/errors.ts";
import { Failure } from "../output/failure.ts";
import { REQUESTS_AT_ONCE } from "../output/listing.ts";
import type { Terminal } from "../output/terminal.ts";
import { count } from "../output/words.ts";

/** How many refusals a person is shown. A script finds them all in the error's details. */
export const REFUSALS_SHOWN = 20;

/** Whether every later request would meet the same fault. */
export const stopsTheRest = (error: ErrorData): boolean =>
  isTransient(error) || error.code === "ACCESS_DENIED" || error.code === "NO_CREDENTIALS";

/** Whether a refusal means that a listed task has changed or expired. One that waits for its cleanup has not. */
export function hasMovedOn(cause: unknown): boolean {
  const { code, details } = asTaskberthError(cause);
  return code === "NOT_FOUND" || (code === "INVALID_STATE" && details.cleanup === undefined);
}

interface Change {
  /** As in "3 tasks were retried". */
  noun: string;
  participle: string;
  /** As in "2 had moved on", of those for which `apply` gives false. */
  unchanged?: string;
  /** Says what became of those instead, where there is more than one answer. */
  describeSkipped?(): string;
  /** Further counts for a script, which `apply` keeps. */
  counts?: Record<string, number>;
  /** Gives false where there was nothing left to change. */
  apply(id: string): Promise<boolean>;
}

/** Applies a change to each id. A refusal does not stop the others, but a fault that they would all meet does. */
export async function changeEach(
  terminal: Terminal,
  ids: string[],
  { noun, participle, unchanged = "had moved on", describeSkipped, counts, apply }: Change,
): Promise<void> {
  const changed: string[] = [];
  const skipped: string[] = [];
  const failed: { id: string; error: ErrorData }[] = [];
  let halted = false;
  const attempt = async (id: string) => {
    if (halted) return;
    try {
      ((await apply(id)) ? changed : skipped).push(id);
    } catch (cause) {
      if (ids.length === 1) throw cause;
      const error = asTaskberthError(cause).toJSON();
      failed.push({ id, error });
      halted ||= stopsTheRest(error);
    }
    terminal.progress(`${changed.length} of ${count(ids.length, noun)} ${participle}…`);
  };
  await inParallel(ids, attempt, REQUESTS_AT_ONCE);

  const outcome = { [participle]: changed.length, skipped: skipped.length, ...counts };
  const stayed = `${skipped.length} ${unchanged}, and stayed as ${skipped.length === 1 ? "it was" : "they were"}`;
  const rest = skipped.length > 0 ? `; ${describeSkipped?.() ?? stayed}` : "";
  const [first] = failed;
  if (!first) return terminal.answer(outcome, [`${count(changed.length, noun)} ${participle}${rest}.`]);
  const untried = ids.length - changed.length - skipped.length - failed.length;
  const message =
    `${changed.length} of ${count(ids.length, noun)} ${participle}; ${failed.length} failed` +
    `${untried > 0 ? `, and ${untried} not tried` : ""}${rest}.`;
  const report = failed.slice(0, REFUSALS_SHOWN).map(({ id, error }) => `${id}: ${error.message}`);
  throw new Failure({ code: first.error.code, message, details: { ...outcome, failed } }, report);
}
