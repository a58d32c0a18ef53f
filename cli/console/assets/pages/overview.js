import { chart } from "../chart.js";
import { h } from "../dom.js";
import { amount, href, span } from "../format.js";
import { action, badge, findingCard, heading, meter, panel, queueLink, table } from "../parts.js";
import { workersTable } from "./workers.js";

const FINDINGS_SHOWN = 5;

const sum = (rows, figure) => rows.reduce((total, row) => total + figure(row), 0);

/** The whole namespace or, given `queue`, one queue. */
export function overviewPage({ overview, parameters: { queue: name } }) {
  const { history, refreshMs } = overview;
  const queues = overview.queues.filter((queue) => !name || queue.name === name);
  const workers = overview.workers.filter((worker) => !name || worker.queues.includes(name));
  const findings = overview.findings.filter(({ queue }) => !name || !queue || queue === name);
  const shown = name ? findings : findings.slice(0, FINDINGS_SHOWN);
  const used = sum(workers, (worker) => worker.slotsInUse);
  const slots = sum(workers, (worker) => worker.concurrency);
  const oldest = Math.max(0, ...queues.map(({ backlog }) => backlog.oldestAgeMs));
  const estimated = queues.some(({ backlog }) => backlog.estimated);

  return [
    heading(name ?? "Overview", name && h("a", { href: href("tasks", { queue: name }) }, "Tasks of this queue")),
    h(
      "section",
      { class: "findings", "aria-label": "Needs attention" },
      shown.map(findingCard),
      findings.length === 0 && h("p", { class: "all-clear" }, "Nothing is waiting for a worker."),
      findings.length > shown.length &&
        h("p", { class: "muted" }, `And ${findings.length - shown.length} more: open a queue for its own.`),
    ),
    h(
      "div",
      { class: "tiles" },
      tile("Waiting", sizeText({ size: sum(queues, ({ backlog }) => backlog.size), estimated })),
      tile("Longest wait", oldest > 0 ? span(oldest) : "–"),
      tile("Workers", amount(workers.length)),
      tile("Slots in use", `${amount(used)} of ${amount(slots)}`, meter(used, slots)),
    ),
    h(
      "div",
      { class: "pair" },
      chart("Backlog", history, { backlog: "waiting" }, refreshMs),
      chart("Throughput", history, { dispatched: "started/s", added: "added/s" }, refreshMs),
    ),
    panel(name ? "Queue" : "Queues", queuesTable(queues, name)),
    name && panel("Workers", workersTable(workers)),
  ];
}

function tile(label, value, extra) {
  return h("div", { class: "panel tile" }, h("span", {}, label), h("strong", {}, value), extra);
}

const sizeText = ({ size, estimated }) => `${estimated ? "≈ " : ""}${amount(size)}`;

function queuesTable(queues, name) {
  const empty = name
    ? "This queue is not declared, and has no workers or waiting tasks."
    : "No queue is declared or in use yet.";
  return table(queues, empty, {
    Queue: ({ name }) => queueLink(name),
    State: ({ level, reason }) => badge(level, reason ?? "ok"),
    "#Waiting": ({ backlog }) => sizeText(backlog),
    "#Oldest": ({ backlog }) => (backlog.size > 0 ? span(backlog.oldestAgeMs) : null),
    "#Running": ({ running }) => amount(running),
    "#Workers": ({ workers }) => amount(workers),
    "#Started/s": ({ rates }) => amount(rates.dispatched),
    "#Limit/s": ({ rateLimit }) => rateLimit && amount(rateLimit.perSecond),
    Actions: ({ name, paused }) =>
      paused
        ? action("Resume", "queues.resume", { name }, { done: `${name} is resumed.` })
        : action(
            "Pause",
            "queues.pause",
            { name },
            { done: `${name} is paused.`, question: `Pause ${name}? Running tasks go on, and new ones wait.` },
          ),
  });
}
