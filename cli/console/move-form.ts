// Reads the form with which the page moves a task.
import * as z from "zod";
import { parseJson } from "../../shared/files/written-json.ts";
import { fields } from "../../shared/protocol/fields.ts";
import { type Move, moveFields } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";

const typed = { queue: z.string(), node: z.string(), requires: z.string(), needs: z.string(), priority: z.string() };

/** What was typed, and what the form held when it was `shown`. */
export const moveForm = { ...typed, shown: fields(typed) };
export type MoveForm = z.output<z.ZodObject<typeof moveForm>>;

const READERS: Record<keyof typeof typed, (text: string) => unknown> = {
  queue: (text) => text,
  node: (text) => text || null,
  requires: (text) => (text.trim() ? parseJson({ name: "The labels required", text }).value : null),
  needs: (text) => (text.trim() ? parseJson({ name: "The resources needed", text }).value : null),
  priority: (text) => (text.trim() ? Number(text) : null),
};

/** Only the fields that were edited, so that the others can take a new queue's defaults. Undefined where none was. */
export function readMoveForm(form: MoveForm): Move | undefined {
  const edited = fields(typed)
    .keyof()
    .options.filter((field) => form[field] !== form.shown[field]);
  const move = Object.fromEntries(edited.map((field) => [field, READERS[field](form[field])]));
  return edited.length > 0 ? validate(fields(moveFields), move, "move") : undefined;
}
