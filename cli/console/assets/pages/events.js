import { h } from "../dom.js";
import { badge, heading, panel, queueLink, table, when } from "../parts.js";

const LEVELS = {
  DispatchParked: "slow",
  DispatchOverdue: "stuck",
  DispatchRefused: "failed",
  DispatchRestored: "fine",
  WorkerExpired: "slow",
  ScheduleSkipped: "slow",
  SequenceBlocked: "stuck",
  TaskFailed: "failed",
};

export function eventsPage({ data: events }) {
  const rows = table(events, "No recent events.", {
    When: ({ time }) => when(time),
    Event: ({ type }) => badge(LEVELS[type] ?? "plain", type),
    Queue: ({ detail: { queue } }) => queue && queueLink(queue),
    Detail: ({ detail }) => h("span", { class: "prose" }, detail.summary ?? JSON.stringify(detail)),
  });
  return [heading("Events"), panel(null, rows)];
}
