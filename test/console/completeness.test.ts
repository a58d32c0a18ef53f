import axe from "axe-core";
import { expect, it } from "vitest";
import { until } from "../support/local.ts";
import { openConsole, quarantinedWorker } from "./open-console.ts";

const place = { queue: "books", activity: "post" };

it("tells a newcomer what to do first, with commands that reach this deployment", async () => {
  const dashboard = "https://dashboard.example/";
  const { page, local, sees } = await openConsole({ dashboard });
  await sees(`npx taskberth work greet.mjs --queue hello --endpoint ${local.endpoint}`);
  await sees(`npx taskberth submit hello greet '"Ada"' --wait --endpoint ${local.endpoint}`);
  expect(await page.getByRole("link", { name: "CloudWatch" }).getAttribute("href")).toBe(dashboard);
});

it("pages through every task once, in either order, and filters by time", async () => {
  const { page, client, visit, sees, press } = await openConsole();
  await client.submit({ ...place, id: "eldest" });
  const ids = Array.from({ length: 210 }, (_, at) => `task-${at}`);
  await client.submitMany(ids.map((id) => ({ ...place, id })));
  const shown = () => page.locator("tbody td:first-child").allInnerTexts();

  for (const address of ["tasks", "tasks?order=oldest", "tasks?state=parked&order=oldest", "tasks?state=parked"]) {
    await visit(address);
    const seen = [];
    for (const size of [100, 100, 11]) {
      if (seen.length > 0) await page.getByRole("link", { name: "Next page" }).click();
      const isNew = (rows) => rows.length === size && !seen.includes(rows[0]) && rows;
      seen.push(...(await until(async () => isNew(await shown()))));
    }
    expect(seen.toSorted()).toEqual(["eldest", ...ids].toSorted());
  }

  await visit("tasks");
  await page.getByLabel("Order").selectOption("oldest first");
  await until(async () => (await shown())[0] === "eldest");
  await page.getByLabel("Submitted until").fill("2020-01-01T00:00");
  await press(page, "Filter");
  await sees("No task matches.");
});

it("shows a long error whole, and unfolds and copies large JSON", async () => {
  const { page, worker, visit, sees, press, submitUntil, isTold } = await openConsole({
    permissions: ["clipboard-read", "clipboard-write"],
  });
  const input = Array.from({ length: 300 }, (_, at) => `line-${at}`);
  await worker({ queues: ["books"], activities: { post: (_, ctx) => ctx.reject(`${"Why ".repeat(150)}the end.`) } });
  await submitUntil("failed", { ...place, id: "long", input });
  await visit("task?id=long");
  await sees("the end.", page.getByRole("region", { name: "REJECTED" }));

  const panel = page.getByRole("region", { name: "Input" });
  expect(await panel.innerText()).not.toContain("line-299");
  await press(panel, "Copy");
  await isTold("Copied.");
  expect(JSON.parse(await page.evaluate(() => navigator.clipboard.readText()))).toEqual(input);
  await press(panel, "Expand");
  await sees("line-299", panel);
});

it("lists all of a sequence's blocked items, a page at a time, and links their tasks back", async () => {
  const { page, client, worker, visit, sees, press } = await openConsole();
  await worker({ queues: ["books"], activities: { post: (_, ctx) => ctx.reject("No.") } });
  await client.sequences.create({ name: "ledger", ...place, concurrency: 102 });
  await client.sequences.advance("ledger", 102);
  await until(async () => (await client.sequences.describe("ledger")).blocked.length === 102);
  await visit("sequence?name=ledger");
  await press(page, "Next page");
  await sees("101 to 102 of 102");
  await page.getByRole("link", { name: /:102$/ }).click();
  await page.getByRole("link", { name: "ledger", exact: true }).click();
  await sees("blocked at 1 and 101 more");
});

it.each([
  [1280, "light"],
  // The narrowest at which rows are not yet cards.
  [1258, "light"],
  [390, "dark"],
])("keeps every screen accessible and within %i px, in the %s theme, under long names", async (width, colorScheme) => {
  const { page, client, worker, visit, sees, press, submitUntil } = await openConsole({
    colorScheme,
    viewport: { width, height: 800 },
  });
  const name = "n".repeat(120);
  const long = { queue: name, activity: name };
  const fork = (depth, ctx) => ctx.fork([{ activity: depth > 0 ? "fork" : name, input: depth - 1 }], { join: long });
  await worker({
    queues: [name],
    node: name,
    labels: { [name]: name },
    resources: { [name]: 4 },
    activities: { [name]: (input, ctx) => (input ? ctx.suspend() : ctx.reject(name)), fork },
  });
  await quarantinedWorker({ worker, client }, { queue: `${name}2`, activity: name });
  await client.submit({
    id: "job",
    queue: name,
    activity: "fork",
    input: 2,
    tags: { [name]: name },
    needs: { [name]: 1 },
  });
  const grouped = { queue: name, activity: "unknown", group: { key: name, concurrency: 1 } };
  await client.submitMany([{ ...grouped, id: `${name}2` }, grouped]);
  await submitUntil("failed", { ...long, id: name });
  await submitUntil("suspended", { ...long, id: "asleep", input: true });
  await client.submit({ queue: name, activity: "unknown" });
  await client.submit({ ...long, namespace: name });
  await client.schedules.put({ ...long, name, cron: "@yearly" });
  await client.schedules.trigger(name);
  await client.sequences.create({ ...long, name });
  await client.sequences.advance(name, 1);
  await sees("SEQUENCE_BLOCKED");
  await sees("In the namespace");
  await page.evaluate(axe.source);

  async function check(screen) {
    const violations = await page.evaluate(async () =>
      (await window.axe.run()).violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`)),
    );
    const outOfView = await page
      .locator("button, td, a")
      .evaluateAll((all) =>
        all.filter((each) => each.getBoundingClientRect().right > innerWidth).map((each) => each.outerHTML),
      );
    const scrollWidth = await page.evaluate(() => document.documentElement.scrollWidth);
    expect
      .soft({ violations, outOfView, scrollWidth }, screen)
      .toEqual({ violations: [], outOfView: [], scrollWidth: width });
  }

  const screens = {
    "": "Limit/s",
    [`?queue=${name}`]: "Activities",
    [`task?id=${name}`]: "Took",
    workers: "Activities",
    groups: "Permits held by",
    [`group?name=${name}`]: "Attempt",
    schedules: "Last run",
    [`schedule?name=${name}`]: "Outcome",
    sequences: "Checkpoint",
    [`sequence?name=${name}`]: "Item",
    events: "What happened",
    tasks: "Submitted",
  };
  for (const [address, column] of Object.entries(screens)) {
    await visit(address);
    await page.locator(`td[data-label="${column}"]`).first().waitFor({ state: "attached" });
    await check(address);
  }
  await visit("task?id=job");
  await page.locator(".job ul ul ul ul").waitFor();
  await check("a job");
  await visit("task?id=asleep");
  await page.getByRole("heading", { name: "asleep" }).waitFor();
  await press(page, "Resume");
  await page.getByRole("dialog").waitFor();
  await check("a question");
  await press(page, "Go back");
  await visit(`group?name=${name}`);
  await press(page, "Limit");
  await page.getByRole("dialog").waitFor();
  await check("a question with fields");
});

it("keeps a task's id on one line beside long names and errors", async () => {
  const { page, worker, go, submitUntil } = await openConsole({ viewport: { width: 1280, height: 800 } });
  const name = "n".repeat(50);
  await worker({ queues: [name], activities: { [name]: (_, ctx) => ctx.reject(name.repeat(9)) } });
  const { id } = await submitUntil("failed", { queue: name, activity: name });
  await go("Tasks");
  expect(await page.getByRole("link", { name: id }).evaluate((link) => link.getClientRects().length)).toBe(1);
});
