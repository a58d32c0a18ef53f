// Where a task belongs: its queue, and within that its address.

import { canonicalJson } from "../protocol/json.ts";
import type { Requirement } from "../protocol/offers.ts";
import { PACKED_LABEL } from "../protocol/offers.ts";
import { digest } from "../table/digest.rules.ts";
import { mustBePacked } from "./fields.rules.ts";
import { hasRequirement, requirementOf } from "./requirement.rules.ts";
import type { Draft, TaskIn } from "./task.rules.ts";

export interface QueueRef {
  namespace: string;
  queue: string;
}

export const queueId = ({ namespace, queue }: QueueRef): string => JSON.stringify([namespace, queue]);

export interface AddressRef extends QueueRef, Requirement {
  activity: string;
  node?: string;
  /** Set where tasks of many requirements share it: the kinds for which those were rounded. */
  roundedFor?: string[];
}

export function addressId(address: AddressRef): string {
  const { namespace, queue, activity, node, requires, needs, roundedFor } = address;
  const plain = JSON.stringify([namespace, queue, activity, node]);
  return hasRequirement(address) ? plain + canonicalJson({ requires, needs, roundedFor }) : plain;
}

/** A short name for an address with a requirement, by which keys and messages know it. Other addresses have none. */
export function requirementId(address: AddressRef): string | undefined {
  return hasRequirement(address) ? digest(addressId(address)).slice(0, 10) : undefined;
}

/** What decides a task's address. A schedule or a sequence has only the first fields. */
type Addressed = QueueRef & { activity: string; options: { node?: string } & Requirement } & Partial<
    Pick<Draft, "input" | "progress" | "resumeValue" | "readsPacked">
  >;

export function addressOf(task: Addressed): AddressRef {
  const { namespace, queue, activity, options } = task;
  const needsPacking = task.readsPacked || [task.input, task.progress, task.resumeValue].some(mustBePacked);
  const requires = needsPacking ? { ...options.requires, ...PACKED_LABEL } : options.requires;
  return { namespace, queue, activity, node: options.node, ...requirementOf({ requires, needs: options.needs }) };
}

/** The address at which a task waits for a worker: its own, unless it has been parked under a rounded requirement. */
export function waitingAddressOf(task: Draft): AddressRef {
  return { ...addressOf(task), ...(task.status.state === "parked" && task.status.rounded) };
}

/** A group's line is stored as the backlog of an address. No queue has an empty name, so it is never a real one. */
export const lineOf = ({ namespace, key }: { namespace: string; key: string }): AddressRef => ({
  namespace,
  queue: "",
  activity: key,
});

/** The backlog in which a parked task has its pointer. */
export function backlogOf(task: TaskIn<"parked">): AddressRef {
  const { namespace, options, status } = task;
  return status.forGroup && options.group ? lineOf({ namespace, key: options.group.key }) : waitingAddressOf(task);
}
