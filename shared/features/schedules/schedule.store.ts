import * as z from "zod";
import { joinKey, type Key } from "../../table/keys.ts";
import { listPage } from "../../table/listing.ts";
import type { ItemType, Table } from "../../table/table.ts";
import { type Schedule, type ScheduleRef, scheduleSchema } from "./schedule.rules.ts";

export const scheduleKey = ({ namespace, name }: ScheduleRef): Key => ({ pk: joinKey("C", namespace, name), sk: "C" });

export const SCHEDULE: ItemType<Schedule> = {
  schema: scheduleSchema,
  dueAt: (schedule) => schedule.wakeAt,
  outbox: (schedule) => schedule.outbox,
  listing: ({ namespace, name }) => ({ list: joinKey("C", namespace), order: name }),
};

export const listSchedules = (table: Table, namespace: string, cursor?: string) =>
  listPage(table, SCHEDULE, joinKey("C", namespace), { cursor });

/** A schedule that some configuration has declared. `digest` is that of the declaration in force, where it is known. */
const declaration = z.object({ namespace: z.string(), name: z.string(), digest: z.string().optional() });
export type Declaration = z.output<typeof declaration>;

const DECLARATION: ItemType<Declaration> = { schema: declaration };
const DECLARATIONS_PK = "X#declarations";
const declarationKey = ({ namespace, name }: ScheduleRef): Key => ({
  pk: DECLARATIONS_PK,
  sk: joinKey(namespace, name),
});

/** They share a partition key, so that they are read consistently and none that was removed is overlooked. */
export async function readDeclarations(table: Table): Promise<Declaration[]> {
  return (await table.query(DECLARATION, DECLARATIONS_PK)).map(({ doc }) => doc);
}

export function saveDeclarations(table: Table, declarations: readonly Declaration[]): Promise<void> {
  return table.putAll(
    DECLARATION,
    declarations.map((doc) => ({ key: declarationKey(doc), doc })),
  );
}

export function removeDeclarations(table: Table, schedules: readonly ScheduleRef[]): Promise<void> {
  return table.removeAll(schedules.map(declarationKey));
}

const SYNCED_KEY: Key = { pk: "X#schedules", sk: "X" };
const SYNCED: ItemType<{ digest?: string }> = { schema: z.object({ digest: z.string().optional() }) };

/** The digest of the declarations that are wholly in force; undefined while a change is under way. */
export async function readSyncedDigest(table: Table): Promise<string | undefined> {
  return (await table.get(SYNCED, SYNCED_KEY))?.doc.digest;
}

export function saveSyncedDigest(table: Table, digest: string | undefined): Promise<void> {
  return table.putAll(SYNCED, [{ key: SYNCED_KEY, doc: { digest } }]);
}
