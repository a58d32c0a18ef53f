import { h } from "../dom.js";
import { action, badge, heading, meter, panel, queueLink, table, when } from "../parts.js";

const LEVELS = { active: "fine", unreachable: "stuck", silent: "stuck" };

export const workersPage = ({ overview }) => [heading("Workers"), panel(null, workersTable(overview.workers))];

export function workersTable(workers) {
  return table(workers, "No worker is registered. Start one with: taskberth work MODULE --queue QUEUE", {
    Worker: ({ id }) => h("span", { class: "id" }, id),
    Status: ({ status }) => badge(LEVELS[status] ?? "held", status),
    Node: ({ node }) => node,
    Slots: ({ slotsInUse, concurrency }) =>
      h("span", { class: "inline" }, meter(slotsInUse, concurrency), `${slotsInUse} of ${concurrency}`),
    Queues: ({ queues }) => h("span", { class: "tags" }, queues.map(queueLink)),
    Activities: ({ activities }) => h("span", { class: "prose" }, activities.join(", ")),
    Seen: ({ lastSeenAt }) => when(lastSeenAt),
    Actions: ({ id, status }) =>
      status === "cordoned"
        ? action("Uncordon", "workers.uncordon", { id }, { done: "The worker takes tasks again." })
        : action(
            "Cordon",
            "workers.cordon",
            { id },
            { done: "The worker is cordoned.", question: `Give the worker ${id} nothing new?` },
          ),
  });
}
