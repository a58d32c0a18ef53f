// A tagged task has an entry for each tag. Entries are written before their task, so that no crash can leave a task
// out of a listing, and each has a time at which it is checked against its task, so that no crash can leave one behind.

import * as z from "zod";
import type { TextMap } from "../../protocol/metadata.ts";
import type { Draft } from "../../tasks/task.rules.ts";

export const tagEntrySchema = z.object({ auditAt: z.number() });
export type TagEntry = z.output<typeof tagEntrySchema>;

export function hasTags({ options }: Draft, wanted: TextMap): boolean {
  return Object.entries(wanted).every(([name, value]) => options.tags?.[name] === value);
}
