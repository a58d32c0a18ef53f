import * as z from "zod";
import { DAY } from "../protocol/limits.ts";
import type { Terms } from "./endings.ts";

/** What a payload item was stored for, or has been passed on to. */
export const holderSchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("task"), namespace: z.string(), id: z.string() }),
  z.object({ type: z.literal("schedule"), namespace: z.string(), name: z.string() }),
]);
export type Holder = z.output<typeof holderSchema>;

/** What a payload item says of itself, so that it can be removed even if its holder never refers to it. */
export interface Custody {
  holder: Holder;
  /** The link of a chain that it was last passed on to; 0 until then. */
  link: number;
  savedAt: number;
  /** When to see whether its holder still holds it. */
  auditAt: number;
}

/** The first audit comes after most tasks have removed their own payloads, and those of a burst are spread over a day. */
export function newCustody(holder: Holder, { now, config, random }: Terms): Custody {
  return { holder, link: 0, savedAt: now, auditAt: Math.ceil(now + config.retention + (1 + random()) * DAY) };
}

/** An audit is billed on the whole item, so each waits until the item is twice as old. */
export const nextAudit = ({ savedAt }: Custody, now: number): number => Math.ceil(now + (now - savedAt));
