import { expect, it } from "vitest";
import { until } from "../support/local.ts";
import { openConsole } from "./open-console.ts";

const place = { queue: "gpu", activity: "infer" };

it("moves a waiting task, and keeps what was typed when that is refused", async () => {
  const { page, client, worker, visit, press, button, sees, isTold, submitUntil } = await openConsole();
  await worker({ queues: ["new"], labels: { build: "v2" }, activities: { infer: () => "done" } });
  const task = await submitUntil("parked", { ...place, id: "t", node: "<b>old</b>", requires: { build: "v1" } });
  await visit("task?id=t");
  await sees("npx taskberth tasks move t --to-queue new");
  await press(page, "Move");
  const dialog = page.getByRole("dialog");
  expect(await dialog.getByLabel("Node").inputValue()).toBe("<b>old</b>");
  await dialog.getByLabel("Queue").fill("new");
  await dialog.getByLabel("Node").fill("");
  await dialog.getByLabel("Labels required").fill('{"build":"v2"}');
  await dialog.getByLabel("Priority").fill("9");
  await press(dialog, "Yes, move");
  await dialog.getByRole("alert").getByText("priority").waitFor();

  await dialog.getByLabel("Priority").fill("1");
  await press(dialog, "Yes, move");
  await isTold('"t" is moved.');
  expect(await task.result()).toBe("done");
  expect((await client.task("t").describe()).options).toEqual({
    requires: { build: "v2" },
    priority: 1,
    retry: { maxAttempts: 1 },
  });
  await button(page, "Move").waitFor({ state: "detached" });
});

it("says that a task waits for a warm worker, on its page and in the list", async () => {
  const { page, worker, visit, go, sees, row, submitUntil } = await openConsole();
  const activities = { infer: (_, ctx) => new Promise((resolve) => ctx.signal.addEventListener("abort", resolve)) };
  for (const node of ["a", "b"]) await worker({ queues: ["gpu"], node, concurrency: 1, warmKeys: 2, activities });
  const affinity = { key: "<i>sdxl</i>", wait: "1h" };
  await submitUntil("running", { ...place, id: "first", affinity });
  const task = await submitUntil("parked", { ...place, id: "second", affinity });
  await until(async () => (await task.describe()).waitsForWarmUntil);

  await visit("task?id=second");
  await sees('waits for a busy worker that is warm for the affinity key "<i>sdxl</i>"');
  await sees('"<i>sdxl</i>" (waits up to 1h)');
  expect(await page.getByRole("main").innerText()).not.toContain("Add a worker");
  await visit("tasks?state=parked");
  await sees("waits for a warm worker", row("second"));
  await go("Workers");
  await sees("keeps 2 keys warm");
});
