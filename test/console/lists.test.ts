import { expect, it } from "vitest";
import { until } from "../support/local.ts";
import { openConsole } from "./open-console.ts";

const place = { queue: "books", activity: "post" };

it("counts a list of tasks, pages back, and returns from a task to the same place", async () => {
  const { page, client, visit, sees, press } = await openConsole();
  await client.submitMany(Array.from({ length: 210 }, (_, at) => ({ ...place, id: `task-${at}` })));
  const follow = (name) => page.getByRole("link", { name, exact: true }).click();
  const shown = () => page.locator("tbody td:first-child").allInnerTexts();
  await visit("tasks?queue=books");
  await sees("1 to 100 of more than 100");
  await press(page, "Count them");
  await sees("1 to 100 of 210");
  await follow("Next page");
  await sees("101 to 200");
  const second = await shown();
  await follow("Next page");
  await sees("201 to 210 of 210");
  await follow("Previous page");
  await sees("101 to 200");
  expect(await shown()).toEqual(second);

  await page.getByRole("link", { name: second[70], exact: true }).scrollIntoViewIfNeeded();
  const top = await page.evaluate(() => scrollY);
  expect(top).toBeGreaterThan(1000);
  for (const goBack of [() => follow("Back to tasks"), () => page.goBack()]) {
    await follow(second[70]);
    await sees(`The task "${second[70]}"`);
    await goBack();
    await sees("101 to 200");
    await page.waitForFunction((wanted) => scrollY === wanted, top);
    expect(await page.getByLabel("Queue", { exact: true }).inputValue()).toBe("books");
  }
});

it("counts a table's rows, and keeps its order through a visit and a reload", async () => {
  const names = ["a", "b", "c", "d", "e", "f"];
  const { page, sees, press } = await openConsole({ config: { queues: names.map((name) => ({ name })) } });
  const isDescending = async () => (await page.locator("tbody td:first-child").allInnerTexts()).join("") === "fedcba";
  await sees("6 in all");
  await press(page, "Queue");
  await press(page, "Queue");
  await until(isDescending);
  await page.getByRole("link", { name: "c", exact: true }).click();
  await page.getByRole("link", { name: "Back to overview" }).click();
  await until(isDescending);
  await page.reload();
  await until(isDescending);
});

it("writes exact times out, in the browser's zone, and names that", async () => {
  const { page, client, visit, sees, row } = await openConsole({ timezoneId: "Asia/Tokyo" });
  const { createdAt } = await (await client.submit({ ...place, id: "invoice" })).describe();
  const inTokyo = new Date(createdAt).toLocaleString("sv-SE", { timeZone: "Asia/Tokyo" });
  await visit("tasks");
  await sees(inTokyo, row("invoice"));
  await sees("Times are in Asia/Tokyo", page.locator("aside"));
  await visit("task?id=invoice");
  await sees(inTokyo, page.locator(".facts"));
});

it("shows line breaks as line breaks, leaves a backslash alone, and copies JSON as it is", async () => {
  const { page, client, worker, visit, sees, press, isTold } = await openConsole({
    permissions: ["clipboard-read", "clipboard-write"],
  });
  const input = { letter: "Dear Ada,\nthank you.", path: "C:\\new" };
  await worker({ queues: ["books"], activities: { post: () => Promise.reject(new Error("Locked.\nTry later.")) } });
  const retry = { initialDelay: "1h", maxDelay: "1h" };
  const [{ task }] = await client.submitMany(Array(10).fill({ ...place, input, retry }));
  await sees('ended in "Locked. Try later."');

  await visit(`task?id=${task.id}`);
  const panel = page.getByRole("region", { name: "Input" });
  expect(await panel.innerText()).toContain('"Dear Ada,\nthank you.",\n  "path": "C:\\\\new"');
  expect(await page.getByRole("region", { name: "Runs" }).innerText()).toContain("Locked.\nTry later.");
  await press(panel, "Copy");
  await isTold("Copied.");
  expect(JSON.parse(await page.evaluate(() => navigator.clipboard.readText()))).toEqual(input);
});
