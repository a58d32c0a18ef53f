import { joinKey, type Key } from "../../table/keys.ts";
import type { ItemType } from "../../table/table.ts";
import { type Claim, claimSchema, type KeyRef } from "./claims.rules.ts";

export const claimKey = ({ namespace, use, key }: KeyRef): Key => ({ pk: joinKey("U", namespace, use, key), sk: "U" });

export const CLAIM: ItemType<Claim> = {
  schema: claimSchema,
  dueAt: ({ checkAt }) => checkAt,
};
