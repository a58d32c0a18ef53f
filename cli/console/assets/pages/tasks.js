import { h } from "../dom.js";
import { span } from "../format.js";
import { action, badge, findingCard, heading, muted, panel, queueLink, table, taskLink, when } from "../parts.js";

const LEVELS = {
  delayed: "held",
  parked: "slow",
  running: "busy",
  suspended: "held",
  completed: "fine",
  failed: "failed",
  cancelled: "plain",
};

const stateBadge = ({ state }) => badge(LEVELS[state], state);

export function tasksPage({ data: { tasks, more }, parameters }) {
  const field = (name, label) =>
    h("label", {}, label, h("input", { name, value: parameters[name] ?? "", placeholder: "any" }));
  const option = (state) => h("option", { value: state, selected: state === parameters.state }, state || "any");
  return [
    heading(
      "Tasks",
      h(
        "form",
        { "data-page": "task" },
        h("input", { name: "id", placeholder: "Go to a task id", "aria-label": "Task id", required: true }),
      ),
    ),
    h(
      "form",
      { class: "filters", "data-page": "tasks" },
      h("label", {}, "State", h("select", { name: "state" }, ["", ...Object.keys(LEVELS)].map(option))),
      field("queue", "Queue"),
      field("activity", "Activity"),
      field("errorCode", "Error code"),
      h("button", { type: "submit" }, "Filter"),
    ),
    panel(
      null,
      table(tasks, "No task matches.", {
        Task: ({ id }) => taskLink(id),
        State: stateBadge,
        Queue: ({ queue }) => queueLink(queue),
        Activity: ({ activity }) => activity,
        "#Attempt": ({ attempt }) => attempt,
        Submitted: ({ createdAt }) => when(createdAt),
        Note: ({ reason, error }) => (reason || error ? h("span", { class: "note" }, reason ?? error.message) : null),
        Actions: actions,
      }),
    ),
    more && h("p", { class: "muted" }, `Showing ${tasks.length} tasks. Narrow the filter to see others.`),
  ];
}

export function taskPage({ data: { task, finding } }) {
  const payload = (title, value) => value !== undefined && panel(title, h("pre", {}, JSON.stringify(value, null, 2)));
  const { error } = task;
  const facts = {
    State: stateBadge(task),
    Queue: queueLink(task.queue),
    Activity: task.activity,
    Attempt: task.attempt,
    Node: task.options.node,
    Priority: task.options.priority,
    Worker: task.worker && h("span", { class: "id" }, task.worker),
    "Workers lost": task.workerLosses || undefined,
    Submitted: when(task.createdAt),
    Started: when(task.startedAt),
    "Next run": when(task.nextRunAt),
    Finished: when(task.finishedAt),
    "Continued as": task.continuedAs && taskLink(task.continuedAs),
  };
  const fact = ([label, value]) => value !== undefined && h("div", {}, h("dt", {}, label), h("dd", {}, value));
  return [
    heading(task.id, actions(task)),
    finding.level !== "fine" && findingCard(finding),
    panel(null, h("dl", {}, Object.entries(facts).map(fact))),
    h(
      "div",
      { class: "pair" },
      payload("Input", task.input),
      payload("Progress", task.progress),
      payload("Result", task.result),
    ),
    error && panel(error.code, h("pre", {}, error.details.stack ?? error.message)),
    panel(
      "Attempts",
      table(task.attempts, "No run has failed or lost its worker.", {
        Attempt: ({ attempt }) => attempt,
        Started: ({ startedAt }) => when(startedAt),
        Took: ({ startedAt, endedAt }) => span(Date.parse(endedAt) - Date.parse(startedAt)),
        Worker: ({ worker }) => h("span", { class: "id" }, worker),
        Error: ({ error }) => h("span", { class: "prose" }, muted(`${error.code} `), error.message),
      }),
    ),
  ];
}

function actions({ id, state, suspendedOn: key }) {
  const resume = { done: "The task is resumed.", question: `Resume ${id}?`, takesValue: true };
  const cancel = { done: "The task is cancelled.", question: `Cancel ${id}? A running handler is aborted.` };
  return [
    state === "failed" && action("Retry", "tasks.retry", { id }, { done: `${id} will run again.` }),
    state === "suspended" && action("Resume", "tasks.resume", { id, key }, resume),
    !["completed", "failed", "cancelled"].includes(state) && action("Cancel", "tasks.cancel", { id }, cancel),
  ];
}
