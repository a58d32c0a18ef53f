import type { StandardSchemaV1 } from "@standard-schema/spec";
import * as z from "zod";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { fields } from "../../shared/protocol/fields.ts";
import { fieldName } from "../../shared/protocol/json.ts";
import { quote, trim } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import type { Context } from "../worker/context.ts";
import { keepingBatchSize } from "./batch.ts";

/** A registered symbol, because `taskberth work` and its module may each have loaded a copy of this package. */
const OWN_INPUT = Symbol.for("taskberth.ownInputRefused");
const ISSUES_SHOWN = 5;

const activityOptions = fields({
  input: z.custom(
    (schema) => typeof (schema as StandardSchemaV1 | undefined)?.["~standard"]?.validate === "function",
    "must be a Standard Schema, such as one of Zod, Valibot or ArkType",
  ),
});

/**
 * A handler whose input is checked by a schema, and which is given the schema's output. Input that does not fit fails
 * the task at once, as INVALID_INPUT.
 *
 * @example
 * const resize = activity({ input: z.object({ width: z.int().positive() }) }, ({ width }) => render(width));
 */
export function activity<Schema extends StandardSchemaV1, Returned>(
  options: { input: Schema },
  handler: (input: StandardSchemaV1.InferOutput<Schema>, ctx: Context) => Returned,
): (input: StandardSchemaV1.InferInput<Schema>, ctx: Context) => Promise<Awaited<Returned>> {
  validate(activityOptions, options, "activity options");
  if (typeof handler !== "function") {
    throw new TaskberthError("INVALID_REQUEST", `An activity's handler must be a function; got ${quote(handler)}.`);
  }
  async function checked(this: unknown, input: unknown, ctx: Context): Promise<Awaited<Returned>> {
    const result = await options.input["~standard"].validate(input);
    if (result.issues) throw refusal(result.issues);
    return await handler.call(this, result.value, ctx);
  }
  // `taskberth work` names a default export after its function.
  Object.defineProperty(checked, "name", { value: handler.name });
  return keepingBatchSize(checked, handler);
}

/** Whether this run's own input was refused, as against that of a task which the handler awaited. */
export const isInputRefusal = (thrown: unknown): thrown is TaskberthError =>
  typeof thrown === "object" && thrown !== null && OWN_INPUT in thrown;

function refusal(issues: readonly StandardSchemaV1.Issue[]): TaskberthError {
  const shown = issues.slice(0, ISSUES_SHOWN).map(({ path = [], message }) => ({
    path: Array.from(path, (step) => (typeof step === "object" ? step.key : step)),
    message,
  }));
  const lines = shown.map(({ path, message }) => trim(`${fieldName(["input", ...path])}: ${message}`, 300));
  if (issues.length > shown.length) lines.push(`and ${issues.length - shown.length} more`);
  const message = `The input does not fit the activity's schema. ${lines.join("; ")}`;
  const error = new TaskberthError("INVALID_INPUT", message, { details: { issues: shown } });
  return Object.defineProperty(error, OWN_INPUT, { value: true });
}
