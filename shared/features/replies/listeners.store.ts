import * as z from "zod";
import { joinKey, type Key } from "../../table/keys.ts";
import type { ItemType } from "../../table/table.ts";

/** The lease on a reply queue. */
export const LISTENER: ItemType<{ until: number }> = {
  schema: z.object({ until: z.number() }),
  expiresAt: ({ until }) => until,
};

export const listenerKey = (queueName: string): Key => ({ pk: joinKey("L", queueName), sk: "L" });
