// Every backlog has a cost of its own, and bounds that are computed for each task would make one for nearly each. But a
// pool has few kinds, so most such requirements pick the same workers. Rounded to what those have, they share a backlog.

import { present } from "../../protocol/collections.ts";
import { meets, valueIn } from "../../protocol/offers.ts";
import type { Condition } from "../../protocol/requirements.ts";
import type { AddressRef } from "../../tasks/address.rules.ts";
import { type Kind, offering } from "../../workers/kinds.rules.ts";

/** A rounded address names the kinds that it was rounded for, and so does each of its tasks. */
const MOST_KINDS = 16;

const isOneValue = (condition: Condition) => typeof condition !== "object";

/**
 * The address with each list or range replaced by the values that meet it among the pool's kinds. Exactly the same
 * kinds serve it, and a worker of any other kind that serves it meets the original too. Undefined where that gains nothing,
 * and where no kind serves it: the reason of such a task has to name its own requirement.
 */
export function roundAddress(address: AddressRef, kinds: readonly Kind[]): AddressRef | undefined {
  const conditions = Object.entries(address.requires ?? {});
  if (conditions.every(([, condition]) => isOneValue(condition))) return undefined;
  const withActivity = offering(kinds, { activity: address.activity });
  const isServed = offering(withActivity, address).length > 0;
  if (!isServed || withActivity.length > MOST_KINDS) return undefined;

  const round = (name: string, condition: Condition): Condition => {
    if (isOneValue(condition)) return condition;
    const meeting = withActivity.filter((kind) => meets(kind, { requires: { [name]: condition } }));
    return [...new Set(meeting.map(({ labels }) => valueIn(labels, name)).filter(present))].sort();
  };
  const requires = Object.fromEntries(conditions.map(([name, condition]) => [name, round(name, condition)]));
  return { ...address, requires, roundedFor: withActivity.map(({ id }) => id).sort() };
}

/** Whether a kind has come since an address was rounded. It may suit some of the address's tasks and not the address. */
export function isOutgrown({ activity, roundedFor }: AddressRef, kinds: readonly Kind[]): boolean {
  return roundedFor !== undefined && offering(kinds, { activity }).some(({ id }) => !roundedFor.includes(id));
}
