// The one boundary at which earlier formats are read. Every item that a read finds in one passes through here, so no
// other code knows of them. Most are only converted, and stored anew by their next write. Some have to be rewritten first.

import { prefixOf } from "../table/keys.ts";
import { keyOf } from "../table/requests.ts";
import type { Upgrade } from "../table/table.ts";
import {
  forkListOfFormat2,
  forkOfFormat2,
  pointerOfFormat2,
  scheduleOfFormat1,
  sequenceItemOfFormat2,
  sequenceOfFormat1,
} from "./documents.rules.ts";
import { converted, upgradeAddress, upgradeTask } from "./documents.ts";
import { upgradeGroup } from "./groups.ts";
import { upgradePoolItem, upgradeWorker } from "./workers.ts";

/** By the first part of the partition key. Items of any other type have had one shape in every format. */
const UPGRADES: Record<string, Upgrade> = {
  B: async (_, item) => converted(item, { 2: pointerOfFormat2, 1: pointerOfFormat2 }),
  C: async (_, item) => converted(item, { 1: scheduleOfFormat1 }),
  FK: async (_, item) => converted(item, { 2: forkOfFormat2 }),
  FL: async (_, item) => converted(item, { 2: forkListOfFormat2 }),
  GR: upgradeGroup,
  M: upgradePoolItem,
  Q: upgradeAddress,
  SI: async (_, item) => converted(item, { 1: sequenceItemOfFormat2, 2: sequenceItemOfFormat2 }),
  SQ: async (_, item) => converted(item, { 1: sequenceOfFormat1 }),
  T: upgradeTask,
  W: upgradeWorker,
};

export const upgrade: Upgrade = async (table, item) => {
  const upgradeOfType = UPGRADES[prefixOf(keyOf(item))];
  return upgradeOfType ? upgradeOfType(table, item) : item;
};
