import { h } from "./dom.js";
import { href, relative } from "./format.js";

export const badge = (level, text) => h("span", { class: `badge ${level}` }, text);
export const muted = (text) => h("span", { class: "muted" }, text);
export const when = (time) => time && h("time", { datetime: time, title: time }, relative(time));
export const queueLink = (queue) => h("a", { href: href("", { queue }) }, queue);
export const taskLink = (id) => h("a", { class: "id", href: href("task", { id }) }, id);

export function heading(title, ...beside) {
  return h("header", {}, h("h1", {}, title), h("div", { class: "actions" }, beside));
}

export function panel(title, ...content) {
  return h("section", { class: "panel", "aria-label": title }, title && h("h2", {}, title), content);
}

/** Columns by heading. A heading that starts with "#" marks a column of figures; "Actions" is not shown. */
export function table(rows, empty, columns) {
  if (rows.length === 0) return h("p", { class: "empty" }, empty);
  const kind = (name) => (name.startsWith("#") ? "figure" : name === "Actions" ? "buttons" : undefined);
  const entries = Object.entries(columns);
  const head = entries.map(([name]) => h("th", { class: kind(name) }, h("span", {}, name.replace("#", ""))));
  const cells = (row) => entries.map(([name, cell]) => h("td", { class: kind(name) }, cell(row) ?? muted("–")));
  const body = rows.map((row) => h("tr", {}, cells(row)));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/** A button that asks the server for a change: after `question`, if there is one, and with a JSON value if `takesValue`. */
export function action(label, change, args, { done, question, takesValue } = {}) {
  const request = JSON.stringify({ label, change, args, done, question, takesValue });
  return h("button", { type: "button", "data-request": request }, label);
}

export function findingCard({ level, reason, queue, headline, facts, remedies }) {
  const remedy = ({ advice, command }) =>
    h(
      "li",
      {},
      h("span", {}, advice),
      command &&
        h(
          "div",
          { class: "command" },
          h("code", {}, unbreakable(command)),
          h("button", { type: "button", "data-copy": command }, "Copy"),
        ),
    );
  return h(
    "article",
    { class: `finding ${level}` },
    h(
      "div",
      {},
      h("div", { class: "tags" }, badge(level, reason), queue && queueLink(queue)),
      h("h3", {}, headline),
      h("p", {}, facts.join(" ")),
    ),
    remedies.length > 0 && h("ul", {}, remedies.map(remedy)),
  );
}

/** A line would otherwise break between the two hyphens of a flag. */
const unbreakable = (command) => command.split(" ").map((word) => [h("span", {}, word), " "]);

export function meter(part, whole) {
  const width = whole > 0 ? Math.min(100, (100 * part) / whole) : 0;
  return h(
    "svg",
    { class: "meter", viewBox: "0 0 100 8", preserveAspectRatio: "none", "aria-hidden": "true" },
    h("rect", { width, height: 8 }),
  );
}
