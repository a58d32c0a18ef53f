import { once } from "node:events";
import { createServer } from "node:http";
import { expect, it, onTestFinished } from "vitest";
import { until } from "../support/local.ts";
import { openConsole } from "./open-console.ts";

const MARKUP = '<img src=x onerror="alert(1)">&amp;#?';

it("puts an unserved queue first with its reason, and clears it live when a worker arrives", async () => {
  const { page, client, worker, sees, go } = await openConsole();
  await sees("Nothing is waiting for a worker.");
  await worker({ queues: ["archive", "render"], activities: { Resize: () => {} } });
  await client.submit({ queue: "render", activity: "resize" });

  await sees('it does not offer "resize". It offers "Resize".');
  expect(await page.locator("tbody tr").allInnerTexts()).toEqual([
    expect.stringMatching(/^render\s+POLLERS_INCOMPATIBLE\s+1/),
    expect.stringMatching(/^archive\s+ok/),
  ]);
  expect(await page.title()).toMatch(/^\(1\)/);
  const backlog = page.getByRole("figure").filter({ hasText: "Backlog" });
  await sees("1 waiting at most", backlog);
  // The line began on the floor of the chart, and has risen.
  const lineHeights = await backlog.locator("canvas").evaluate((canvas) => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const isLine = (at) => data[4 * at + 3] > 200 && data[4 * at + 2] - data[4 * at] > 120;
    const heightAt = (x) => Array.from({ length: height }, (_, y) => y * width + x).findIndex(isLine) / height;
    return Array.from({ length: width }, (_, x) => heightAt(x)).filter((fromTop) => fromTop >= 0);
  });
  expect(lineHeights[0]).toBeGreaterThan(0.7);
  expect(lineHeights.at(-1)).toBeLessThan(0.3);

  await worker({ queues: ["render"], activities: { resize: () => {} } });
  await sees("Nothing is waiting for a worker.");
  await go("Events");
  await sees("DispatchRestored");
  await sees("DispatchParked");
  expect(await page.getByRole("main").innerText()).not.toContain("taskberth why");
});

it("pauses a queue only once that is confirmed, and resumes it", async () => {
  const { page, client, worker, row, press } = await openConsole();
  await worker({ queues: ["render"], activities: { resize: () => {} } });
  const isPaused = async () => (await client.queues.describe("render")).paused;

  await press(row("render"), "Pause");
  await press(page, "Go back");
  await press(row("render"), "Pause");
  expect(await isPaused()).toBe(false);
  await press(page, "Yes, pause");
  await until(isPaused);
  await press(row("render"), "Resume");
  await until(async () => !(await isPaused()));
});

it("shows a failed task's attempts, and retries it", async () => {
  const { page, client, worker, sees, go, press } = await openConsole();
  let failures = 0;
  await worker({
    queues: ["render"],
    activities: { resize: () => (++failures <= 2 ? Promise.reject(new Error(`Fault ${failures}`)) : "small") },
  });
  const task = await client.submit({
    id: "photo",
    queue: "render",
    activity: "resize",
    retry: { maxAttempts: 2, initialDelay: 1 },
  });

  await go("Tasks");
  await page.getByLabel("State").selectOption("failed");
  await page.getByRole("link", { name: "photo" }).click();
  const attempts = page.getByRole("region", { name: "Runs" });
  await sees("Fault 1", attempts);
  await sees("Fault 2", attempts);
  await press(page, "Retry");
  await sees('"small"');
  expect(await task.result()).toBe("small");
});

it("cancels one task, and resumes another with a value", async () => {
  const { page, client, worker, sees, go, row, press } = await openConsole();
  await worker({
    queues: ["books"],
    activities: { approve: (_, ctx) => ctx.resumeValue ?? ctx.suspend({ key: "finance" }) },
  });
  const invoice = await client.submit({ id: "invoice", queue: "books", activity: "approve" });
  const orphan = await client.submit({ id: "orphan", queue: "books", activity: "unknown" });

  await go("Tasks");
  await press(row("orphan"), "Cancel");
  await press(page, "Yes, cancel");
  await expect(orphan.result()).rejects.toMatchObject({ code: "CANCELLED" });

  const value = page.getByLabel("Value, as JSON");
  await press(row("invoice"), "Resume");
  await value.fill("{approved}");
  await press(page, "Yes, resume");
  await sees("is not JSON", page.getByRole("dialog"));
  expect(await value.inputValue()).toBe("{approved}");
  await value.fill('{"approved": true}');
  await press(page, "Yes, resume");
  await sees('"invoice" was sent your resume', page.getByRole("status"));
  expect(await invoice.result()).toEqual({ approved: true });
});

it("shows workers' slots, schedules and sequences, and acts on them", async () => {
  const { page, client, worker, sees, go, row, press } = await openConsole();
  const activities = {
    hold: (_, ctx) => once(ctx.signal, "abort").then(() => {}),
    refuse: (_, ctx) => ctx.reject("No."),
  };
  const { id } = await worker({ queues: ["books"], concurrency: 3, activities });
  await client.schedules.put({ name: "yearly", cron: "@yearly", queue: "books", activity: "hold" });
  await client.sequences.create({ name: "ledger", queue: "books", activity: "refuse" });
  await client.sequences.advance("ledger", 1);

  await sees('"ledger" is blocked at item 1');
  await go("Sequences");
  await press(row("ledger"), "Skip");
  await press(page, "Yes, skip");
  await sees("caught up");

  await go("Schedules");
  await press(row("yearly"), "Run now");
  await press(page, "Yes, run now");
  await press(row("yearly"), "Pause");
  await press(page, "Yes, pause");
  await until(async () => (await client.schedules.describe("yearly")).paused);

  await go("Workers");
  await sees("1 of 3", row(id));
  await press(row(id), "Cordon");
  await press(page, "Yes, cordon");
  await sees("cordoned", row(id));
});

it("shows users' text as text on every page", async () => {
  const { page, client, worker, sees, go } = await openConsole();
  const place = { queue: MARKUP, activity: MARKUP };
  await client.submit({ ...place, id: MARKUP, input: MARKUP, retry: { maxAttempts: 1 } });
  await client.schedules.put({ ...place, name: MARKUP, cron: "@yearly" });
  await client.sequences.create({ ...place, name: MARKUP });
  await client.groups.pause(MARKUP);
  await client.submit({ ...place, group: { key: MARKUP, concurrency: 1 }, tags: { [MARKUP]: MARKUP } });
  await sees("NO_LIVE_POLLERS");
  await worker({
    queues: [MARKUP],
    node: MARKUP,
    labels: { [MARKUP]: MARKUP },
    activities: { [MARKUP]: () => Promise.reject(new Error(MARKUP)) },
  });

  for (const name of ["Overview", "Workers", "Groups", "Schedules", "Sequences", "Events", "Tasks"]) {
    await go(name);
    await page.getByRole("heading", { name, level: 1 }).waitFor();
    await sees(MARKUP);
    expect(await page.locator("main img").count()).toBe(0);
  }
  for (const [list, region] of [
    ["Groups", "Holders of its permits"],
    ["Schedules", "Recent runs"],
    ["Sequences", "Blocked items"],
    ["Tasks", "Runs"],
  ]) {
    await go(list);
    await page.locator("td:first-child").getByRole("link", { name: MARKUP }).first().click();
    await page.getByRole("region", { name: region }).waitFor();
    await sees(MARKUP);
    expect(await page.locator("main img").count()).toBe(0);
  }
  await sees(MARKUP, page.getByRole("region", { name: "Runs" }));
});

it("follows an address that is entered just as the page is first drawn", async () => {
  const { page, client, server, sees } = await openConsole();
  await client.submit({ id: "photo", queue: "render", activity: "resize" });
  await page.addInitScript(() => {
    // A browser tells of a new address in a later task. Here that comes after the first drawing's effects have run.
    addEventListener("hashchange", (event) => event.isTrusted && event.stopImmediatePropagation());
    new MutationObserver((_, observer) => {
      if (!document.querySelector("nav")) return;
      observer.disconnect();
      location.hash = "#/task?id=photo";
    }).observe(document, { childList: true, subtree: true });
  });
  await page.goto("about:blank");
  await page.goto(server.url);
  await page.waitForURL(/namespace=/);
  await page.evaluate(() => dispatchEvent(new HashChangeEvent("hashchange", { newURL: location.href })));

  expect(new URL(page.url()).hash).toBe("#/task?namespace=default&id=photo");
  await sees('The task "photo"');
});

it("changes its title together with what it shows", async () => {
  const { page, client, sees } = await openConsole();
  await sees("Nothing is waiting for a worker.");
  await page.evaluate(() => {
    new MutationObserver(() => {
      if (document.querySelector("nav .count")) window.titleWithCount ??= document.title;
    }).observe(document.body, { childList: true, subtree: true });
  });
  await client.submit({ queue: "render", activity: "resize" });
  await sees("NO_LIVE_POLLERS");
  expect(await page.evaluate(() => window.titleWithCount)).toMatch(/^\(1\)/);
});

it("keeps what is being typed while the page updates", async () => {
  const { page, client, sees, go } = await openConsole();
  await go("Tasks");
  await page.getByLabel("Queue", { exact: true }).fill("ren");
  await client.submit({ id: "first", queue: "render", activity: "resize" });
  await client.submit({ id: "second", queue: "email", activity: "send" });
  await sees(/^second$/);

  await page.keyboard.type("der\n");
  await page.getByText(/^second$/).waitFor({ state: "detached" });
  await sees(/^first$/);
});

it("says so when a task is unknown, and when its server has gone, and recovers when it is back", async () => {
  const { page, server, serve, sees, visit } = await openConsole();
  await visit("task?id=absent");
  await sees('"absent"');
  await server.stop();
  await sees("does not answer", page.getByRole("alert"));
  onTestFinished((await serve(Number(new URL(server.url).port))).stop);
  await page.getByRole("alert").waitFor({ state: "detached" });
});

it("takes no orders from a page of another origin", async () => {
  const { page, client, server } = await openConsole();
  const other = createServer((_, response) => response.end("Another page")).listen(0, "127.0.0.1");
  onTestFinished(() => void other.close());
  await once(other, "listening");
  await page.goto(`http://127.0.0.1:${other.address().port}`);

  const request = { method: "POST", mode: "no-cors", body: '{"name":"render"}' };
  await page.evaluate(
    ([url, request]) => fetch(`${url}/api/queues.pause`, request).catch(() => {}),
    [server.url, request],
  );
  expect((await client.queues.describe("render")).paused).toBe(false);
});

it.each([
  ["light", "rgb(245, 246, 248)"],
  ["dark", "rgb(14, 18, 23)"],
])("follows the %s theme, and fits a phone", async (colorScheme, ground) => {
  const { page, client, sees } = await openConsole({ colorScheme, viewport: { width: 390, height: 800 } });
  await client.submit({ queue: "q".repeat(200), activity: "resize" });
  await sees("NO_LIVE_POLLERS");
  expect(await page.evaluate(() => getComputedStyle(document.body).backgroundColor)).toBe(ground);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(390);
});
