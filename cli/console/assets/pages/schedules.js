import { h } from "../dom.js";
import { href } from "../format.js";
import { action, badge, heading, muted, panel, queueLink, table, when } from "../parts.js";

export function schedulesPage({ data: schedules }) {
  const rows = table(schedules, "No schedules. Declare one in the configuration, or use: taskberth schedule put", {
    Schedule: ({ name }) => name,
    State: state,
    Cron: ({ cron, timeZone }) => [h("code", {}, cron), muted(` ${timeZone}`)],
    Queue: ({ queue }) => queueLink(queue),
    Activity: ({ activity }) => activity,
    "Last run": ({ recentRuns }) =>
      recentRuns
        .slice(-1)
        .map(({ taskId, startedAt }) => h("a", { href: href("task", { id: taskId }) }, when(startedAt)))[0],
    "Last skip": ({ recentSkips }) => recentSkips.slice(-1).map(({ reason, to }) => [when(to), muted(` ${reason}`)])[0],
    Next: ({ next }) => when(next[0]),
    Actions: ({ name, paused }) => [
      action("Run now", "schedules.trigger", { name }, { done: `${name} has started.`, question: `Run ${name} now?` }),
      paused
        ? action("Resume", "schedules.resume", { name }, { done: `${name} is resumed.` })
        : action("Pause", "schedules.pause", { name }, { done: `${name} is paused.` }),
    ],
  });
  return [heading("Schedules"), panel(null, rows)];
}

function state({ enabled, paused, error }) {
  if (error) return [badge("stuck", error.code), h("span", { class: "prose" }, error.message)];
  return enabled && !paused ? badge("fine", "active") : badge("held", paused ? "paused" : "disabled");
}
