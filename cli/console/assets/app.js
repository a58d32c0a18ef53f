import { h, show } from "./dom.js";
import { clock, href } from "./format.js";
import { eventsPage } from "./pages/events.js";
import { overviewPage } from "./pages/overview.js";
import { schedulesPage } from "./pages/schedules.js";
import { sequencesPage } from "./pages/sequences.js";
import { taskPage, tasksPage } from "./pages/tasks.js";
import { workersPage } from "./pages/workers.js";
import { heading } from "./parts.js";

/** A page with `reads` is given the answer of the API call that has its name. */
const PAGES = new Map([
  ["", { label: "Overview", draw: overviewPage }],
  ["tasks", { label: "Tasks", draw: tasksPage, reads: true }],
  ["task", { under: "tasks", draw: taskPage, reads: true }],
  ["workers", { label: "Workers", draw: workersPage }],
  ["schedules", { label: "Schedules", draw: schedulesPage, reads: true }],
  ["sequences", { label: "Sequences", draw: sequencesPage, reads: true }],
  ["events", { label: "Events", draw: eventsPage, reads: true }],
]);
const RETRY_MS = 3000;
/** Rows stay put for this long after the pointer has moved over them, so that a click lands on the row it meant. */
const AIMING_MS = 1500;

const byId = (id) => document.getElementById(id);
let round = 0;
let nextRefresh;
let toastEnd;
let drawn;
let aimingUntil = 0;

async function ask(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, body && post).catch(() => {
    throw new Error("The console's server does not answer. Is the command still running?");
  });
  const answer = await response.json();
  if (response.ok) return answer;
  throw Object.assign(new Error(answer.error.message), { refused: response.status < 500 });
}

async function refresh() {
  const mine = ++round;
  clearTimeout(nextRefresh);
  const [, path = "", query = ""] = /^#\/(\w*)\??(.*)/.exec(location.hash) ?? [];
  const name = PAGES.has(path) ? path : "";
  const page = PAGES.get(name);
  const parameters = Object.fromEntries(new URLSearchParams(query));
  const [overview, data] = await Promise.allSettled([
    ask(name === "" ? `overview?${query}` : "overview"),
    page.reads && ask(`${name}?${query}`),
  ]);
  if (mine !== round) return;

  const failure = overview.reason ?? data.reason;
  const outage = failure?.refused ? undefined : failure;
  byId("outage").hidden = !outage;
  show(byId("outage"), outage && `${outage.message} What is shown may be out of date; trying again.`);
  document.body.classList.toggle("stale", Boolean(outage));
  drawNavigation(page.under ?? name, overview.value);
  if (!failure) drawPage(page.draw({ overview: overview.value, data: data.value, parameters }));
  else if (!outage) drawPage([heading("Nothing to show"), h("p", { class: "panel empty" }, failure.message)]);
  if (!document.hidden) nextRefresh = setTimeout(refresh, overview.value?.refreshMs ?? RETRY_MS);
}

function drawPage(content) {
  if (drawn === location.hash && Date.now() < aimingUntil) return;
  show(byId("page"), content);
  if (drawn === location.hash) return;
  drawn = location.hash;
  for (const form of document.forms) form.reset();
  scrollTo(0, 0);
}

function drawNavigation(current, overview) {
  const stuck = overview?.findings.filter(({ level }) => level === "stuck").length ?? 0;
  const link = ([name, { label }]) =>
    label &&
    h(
      "a",
      { href: href(name), "aria-current": name === current && "page" },
      label,
      name === "" && stuck > 0 && h("span", { class: "count", title: "stuck" }, stuck),
    );
  show(byId("navigation"), [...PAGES].map(link));
  if (!overview) return;
  const { deployment, now } = overview.status;
  document.title = `${stuck > 0 ? `(${stuck}) ` : ""}${deployment} · Taskberth`;
  show(
    byId("connection"),
    h(
      "dl",
      {},
      h("dt", {}, "Deployment"),
      h("dd", {}, deployment),
      h("dt", {}, "Namespace"),
      h("dd", {}, overview.namespace),
    ),
    h("span", { class: "live" }, `Updated ${clock(now)}`),
  );
}

function toast(text, failed = false) {
  const element = byId("toast");
  Object.assign(element, { textContent: text, hidden: false, className: failed ? "failed" : "" });
  clearTimeout(toastEnd);
  toastEnd = setTimeout(() => Object.assign(element, { hidden: true }), failed ? 12_000 : 4000);
}

/** Gives what the user added to the request, or nothing if they went back. */
async function confirmed({ label, question, takesValue }) {
  if (!question) return {};
  const dialog = byId("question");
  const value = dialog.querySelector("textarea");
  byId("question-text").textContent = question;
  byId("question-yes").textContent = `Yes, ${label.toLowerCase()}`;
  byId("question-value").hidden = !takesValue;
  value.value = "";
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  if (dialog.returnValue !== "yes") return undefined;
  return takesValue ? { json: value.value } : {};
}

async function press(button) {
  const { request, copy } = button.dataset;
  if (button.closest("dialog")) return byId("question").close(button.value);
  if (copy) return navigator.clipboard.writeText(copy).then(() => toast("Copied."));
  if (!request) return;
  const wanted = JSON.parse(request);
  const added = await confirmed(wanted);
  if (!added) return;
  await ask(wanted.change, { ...wanted.args, ...added });
  toast(wanted.done);
  aimingUntil = 0;
  await refresh();
}

function follow(form) {
  const entries = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
  location.hash = href(form.dataset.page, Object.fromEntries(entries));
}

addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button) press(button).catch((error) => toast(error.message, true));
});
addEventListener("submit", (event) => {
  event.preventDefault();
  follow(event.target);
});
addEventListener("change", ({ target }) => target.matches("select") && follow(target.form));
addEventListener("pointermove", ({ target }) => {
  aimingUntil = target.closest?.("tbody") ? Date.now() + AIMING_MS : 0;
});
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
