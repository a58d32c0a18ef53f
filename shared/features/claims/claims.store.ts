import * as z from "zod";
import { digest } from "../../table/digest.rules.ts";
import { joinKey, type Key } from "../../table/keys.ts";
import type { ItemType } from "../../table/table.ts";
import { type Claim, claimSchema, type KeyRef } from "./claims.rules.ts";

export const claimKey = ({ namespace, use, key }: KeyRef): Key => ({ pk: joinKey("U", namespace, use, key), sk: "U" });

export const CLAIM: ItemType<Claim> = {
  schema: claimSchema,
  dueAt: ({ checkAt }) => checkAt,
};

/** The submits that a deleted debounced task had taken in, as digests. A resend of one must not bring its input back. */
const erasedSubmitsSchema = z.object({ heard: z.array(z.string()), expiresAt: z.number() });

export const ERASED_SUBMITS: ItemType<z.output<typeof erasedSubmitsSchema>> = {
  schema: erasedSubmitsSchema,
  expiresAt: ({ expiresAt }) => expiresAt,
};

export const erasedSubmitsKey = ({ namespace, key }: KeyRef): Key => ({
  pk: joinKey("U", namespace, "erased", digest(key)),
  sk: "U",
});
