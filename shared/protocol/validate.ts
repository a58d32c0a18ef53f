import type * as z from "zod";
import { TaskberthError } from "./errors.ts";
import { fieldName } from "./json.ts";
import { quote } from "./text.ts";

/**
 * Parses `value`, or throws INVALID_REQUEST naming the field, the value and the rule.
 * The error's `details.path` leads to the offending key.
 */
export function validate<Schema extends z.ZodType>(schema: Schema, value: unknown, subject: string): z.output<Schema> {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;

  // A misspelt key also shows as a missing one; the spelling is the cause.
  const { issues } = parsed.error;
  const issue = issues.find(({ code }) => code === "unrecognized_keys") ?? issues[0];
  const unknownKey = issue?.code === "unrecognized_keys" ? issue.keys.slice(0, 1) : [];
  const path = [...(issue?.path ?? []), ...unknownKey];
  const field = fieldName(path);
  const found = path.reduce<unknown>((parent, key) => (parent as Record<PropertyKey, unknown> | null)?.[key], value);
  const got = found === undefined ? "it is missing" : `got ${quote(found)}`;
  const message = `Invalid ${subject}: ${field || "it"} ${issue?.message}${unknownKey.length > 0 ? "" : `; ${got}`}.`;
  throw new TaskberthError("INVALID_REQUEST", message, { details: { field, path } });
}
