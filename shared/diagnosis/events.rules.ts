import * as z from "zod";
import type { QueueConfig } from "../protocol/config.ts";
import { describeDuration } from "../protocol/duration.ts";
import type { AddressEventDetail } from "../protocol/events.ts";
import { digest } from "../table/digest.rules.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { addressId } from "../tasks/address.rules.ts";
import { requirementOf } from "../tasks/requirement.rules.ts";
import { type Diagnosis, describeAddress, describeReason } from "./reasons.rules.ts";

export const eventSchema = z.object({
  /** Raising an id that is already stored does nothing. */
  id: z.string(),
  namespace: z.string(),
  type: z.string(),
  time: z.number(),
  detail: z.record(z.string(), z.unknown()),
});
export type Event = z.output<typeof eventSchema>;

/** A task's own events go to the bus alone. All others are also kept, for `events.list`. */
export const isClusterEvent = ({ type }: Event): boolean => !type.startsWith("Task");

/** A parked task, as its pointer shows it. */
export interface Waiting {
  id: string;
  since: number;
}

interface Circumstances extends Diagnosis {
  config: QueueConfig;
  now: number;
  /** How many tasks are parked, where that is known. */
  size?: number;
  oldest?: Waiting;
  page?: boolean;
  /** Events of one type, address and reason with the same episode are one event. By default, the moment. */
  episode?: string | number;
}

function summarise(type: string, address: AddressRef, circumstances: Circumstances, waitMs: number): string {
  const { reason, size } = circumstances;
  const what = describeAddress(address);
  if (type === "DispatchRestored") return `Taskberth is serving ${what} again, after ${reason}.`;
  if (type === "DispatchCleared") return `No tasks of ${what} wait any more, though ${reason} may still hold.`;
  const how = type === "DispatchRefused" ? "refused tasks of" : "has parked tasks of";
  const waiting = size === undefined ? "" : `Tasks waiting: ${size}. `;
  const word = (name: string) => (/^[\w.:/-]+$/.test(name) ? name : `"${name}"`);
  const namespace = address.namespace === "default" ? "" : ` --namespace ${word(address.namespace)}`;
  return (
    `Taskberth ${how} ${what}: ${describeReason(circumstances)} ` +
    `${waiting}Longest wait: ${describeDuration(waitMs)}. Run: npx taskberth why ${word(address.queue)}${namespace}`
  );
}

export function addressEvent(type: string, address: AddressRef, circumstances: Circumstances): Event {
  const { reason, census, config, now, size = null, oldest, page = false, episode = now } = circumstances;
  const { namespace, queue, activity, node = null } = address;
  const oldestWaitMs = Math.max(0, now - (oldest?.since ?? now));
  // An EventBridge input transformer pastes the summary into JSON without escaping it.
  const summary = summarise(type, address, circumstances, oldestWaitMs).replaceAll('"', "'").replaceAll("\\", "/");
  const detail: AddressEventDetail = {
    namespace,
    queue,
    activity,
    node,
    ...requirementOf(address),
    reason,
    policy: config.policy,
    census,
    waiting: size,
    oldestTaskId: oldest?.id ?? null,
    oldestWaitMs,
    page,
    summary,
  };
  // The prefix lists the end of an incident before whatever follows it in the same millisecond.
  const endsIncident = type === "DispatchRestored" || type === "DispatchCleared";
  const id = `${endsIncident ? 0 : 1}${digest([type, addressId(address), reason, episode])}`;
  return { id, namespace, type, time: now, detail };
}
