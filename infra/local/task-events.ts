import { isoTime } from "../../shared/protocol/clock.ts";
import type { ClusterEvent } from "../../shared/protocol/events.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { BusEntry } from "./bus.ts";

const TYPES = ["TaskCompleted", "TaskFailed", "TaskCancelled"];

/** The event that an entry of the bus carries, if it tells of a task's end. */
export function taskEventIn({ DetailType: type, Detail, Time = 0 }: BusEntry): ClusterEvent | undefined {
  if (!TYPES.includes(type)) return undefined;
  const detail = JSON.parse(Detail);
  return { id: detail.eventId, type, time: isoTime(Time * SECOND), detail };
}
