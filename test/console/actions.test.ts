import { expect, it } from "vitest";
import { until } from "../support/local.ts";
import { openConsole } from "./open-console.ts";

const place = { queue: "books", activity: "post" };
const refusing = { queues: ["books"], activities: { post: (_, ctx) => ctx.reject("No.") } };

async function restOn(page, button) {
  const { x, y, width, height } = await button.boundingBox();
  await page.mouse.move(x + width / 2, y + height / 2);
}

async function clickInPlace(page) {
  await page.mouse.down();
  await page.mouse.up();
}

it("resumes the queue that has the focus, though another has been paused since", async () => {
  const config = { queues: [{ name: "archive" }, { name: "render" }] };
  const { page, client, row, button, isTold } = await openConsole({ config });
  await client.queues.pause("render");
  await button(row("render"), "Resume").focus();
  await client.queues.pause("archive");
  await button(row("archive"), "Resume").waitFor();

  await page.keyboard.press("Enter");
  await isTold('The queue "render" is no longer paused.');
  expect((await client.queues.describe("archive")).paused).toBe(true);
});

it("keeps a row under a resting pointer while the list goes on updating", async () => {
  const { page, client, worker, visit, row, button, submitUntil, isTold } = await openConsole();
  await worker(refusing);
  await submitUntil("failed", { ...place, id: "older" });
  await visit("tasks?state=failed");
  await restOn(page, button(row("older"), "Retry"));
  await submitUntil("failed", { ...place, id: "newer" });
  await row("newer").waitFor();

  await clickInPlace(page);
  await isTold('"older" will run again.');
  expect((await client.task("newer").describe()).run).toBe(1);
  await page.mouse.move(0, 0);
  await page.locator("tbody tr").first().filter({ hasText: "newer" }).waitFor();
});

it("retries one task on a slow double click", async () => {
  const { page, relay, worker, visit, row, button, submitUntil, sees, stateOf } = await openConsole();
  const refuser = await worker(refusing);
  for (const id of ["lower", "upper"]) await submitUntil("failed", { ...place, id });
  await refuser.stop();
  await visit("tasks?state=failed");
  await restOn(page, button(row("upper"), "Retry"));

  await clickInPlace(page);
  await sees("Left this list", row("upper"));
  await clickInPlace(page);
  expect(await page.locator("[aria-busy=true]").count()).toBe(0);
  expect([await stateOf("upper"), await stateOf("lower"), relay.calls("retry")]).toEqual(["parked", "failed", 1]);
});

it("does nothing when another button has come under the pointer, until it is clicked again", async () => {
  const { page, client, relay, worker, go, row, button, isTold } = await openConsole();
  await worker(refusing);
  await client.sequences.create({ name: "ledger", ...place, concurrency: 2 });
  await client.sequences.advance("ledger", 2);
  await go("Sequences");
  await row("blocked at 1 and 1 more").waitFor();
  await restOn(page, button(row("ledger"), "Retry"));
  await client.sequences.skip("ledger", 1);
  await row("blocked at 2").waitFor();

  await clickInPlace(page);
  await isTold("nothing was done");
  expect(relay.calls("sequences.retry")).toBe(0);
  await clickInPlace(page);
  await isTold('Item 2 of "ledger" will run again.');
});

it("shows an action as pending, sends it once, and lets no second click undo it", async () => {
  const { page, client, relay, go, row, button } = await openConsole();
  await client.schedules.put({ name: "yearly", cron: "@yearly", ...place });
  await client.schedules.pause("yearly");
  await go("Schedules");
  await restOn(page, button(row("yearly"), "Resume"));

  const release = relay.hold("schedules.pause");
  await clickInPlace(page);
  await row("yearly").locator("[aria-busy=true]").waitFor();
  await clickInPlace(page);
  release();
  await button(row("yearly"), "Pause").waitFor();
  await clickInPlace(page);
  await page.getByRole("dialog").waitFor();
  expect(relay.calls("schedules.pause")).toBe(1);
  expect((await client.schedules.describe("yearly")).paused).toBe(false);
});

it("says that a task had completed before it could be cancelled", async () => {
  const { page, client, worker, go, row, press, isTold } = await openConsole();
  const task = await client.submit({ ...place, id: "quick" });
  await go("Tasks");
  await press(row("quick"), "Cancel");
  await worker({ queues: ["books"], activities: { post: () => "done" } });
  await task.result();
  await press(page, "Yes, cancel");
  await isTold('"quick" had already completed, so nothing was cancelled.');
});

it("keeps a late answer from the next suspend, and keeps what was typed", async () => {
  const { page, relay, worker, go, row, press, sees, submitUntil } = await openConsole();
  await worker({ queues: ["books"], activities: { post: (_, ctx) => ctx.suspend() } });
  const task = await submitUntil("suspended", { ...place, id: "invoice" });
  await go("Tasks");
  await press(row("invoice"), "Resume");
  await page.getByLabel("Value, as JSON").fill('"late"');
  await task.resume("first");
  await until(async () => expect(await task.describe()).toMatchObject({ state: "suspended", run: 2 }) ?? true);

  await press(page, "Yes, resume");
  await sees("now waits for another resume. Your value was not sent.", page.getByRole("dialog"));
  expect(relay.calls("resume")).toBe(0);
  expect(await page.getByLabel("Value, as JSON").inputValue()).toBe('"late"');
});

it("keeps an answer from the next suspend when somebody else answers while it is on its way", async () => {
  const { page, relay, worker, go, row, press, sees, submitUntil } = await openConsole();
  await worker({ queues: ["books"], activities: { post: (_, ctx) => ctx.suspend() } });
  const task = await submitUntil("suspended", { ...place, id: "invoice" });
  const second = { state: "suspended", run: 2 };
  await go("Tasks");
  await press(row("invoice"), "Resume");
  const release = relay.hold("resume");
  await press(page, "Yes, resume");
  await until(() => relay.calls("resume") === 1);
  await task.resume("first");
  await until(async () => expect(await task.describe()).toMatchObject(second) ?? true);

  release();
  await sees("is not in the suspension that this resume is for", page.getByRole("dialog"));
  expect(await task.describe()).toMatchObject(second);
});

it("cancels and retries all that match, beyond the page, and only those that were agreed to", async () => {
  const { page, client, worker, visit, press, sees, isTold, stateOf, submitUntil } = await openConsole();
  await client.submitMany(Array(120).fill({ queue: "render", activity: "resize" }));
  await client.submit({ queue: "email", activity: "send", id: "other" });
  await visit("tasks?queue=render");
  await press(page, "Cancel all that match");
  await sees('Cancel 120 unfinished tasks on "render"?', page.getByRole("dialog"));
  await client.submit({ queue: "render", activity: "resize", id: "late" });
  await press(page, "Yes, cancel");
  await isTold("120 of 120 tasks cancelled.");
  expect([await stateOf("other"), await stateOf("late")]).toEqual(["parked", "parked"]);

  const refuser = await worker(refusing);
  for (const id of ["one", "two"]) await submitUntil("failed", { ...place, id });
  await refuser.stop();
  await visit("tasks?state=failed");
  await press(page, "Retry all that match");
  await page.getByRole("dialog").waitFor();
  await client.task("one").retry();
  await press(page, "Yes, retry");
  await isTold("1 of 2 tasks retried; 1 had moved on");
  expect(await stateOf("two")).toBe("parked");
});

it("changes nothing for all that match while the form shows a filter that is not applied", async () => {
  const { page, client, go, sees, press, isTold, row } = await openConsole();
  await client.submitMany([place, { ...place, activity: "audit" }]);
  await go("Tasks");
  await sees("audit");
  await page.getByLabel("Activity").fill("post");
  await press(page, "Cancel all that match");
  await isTold("The filter has been edited, but not applied.");

  await press(page, "Filter");
  await row("audit").waitFor({ state: "detached" });
  await press(page, "Cancel all that match");
  await sees("Cancel 1 unfinished task", page.getByRole("dialog"));
});

it("overrides a queue's rate limit, keeps a slip from lifting it, and goes back to the configuration's", async () => {
  const config = { queues: [{ name: "books", rateLimit: { perSecond: 5, burst: 2 } }] };
  const { page, client, row, press, sees, isTold } = await openConsole({ config });
  const [rate, burst] = [page.getByLabel("Starts a second"), page.getByLabel("Burst")];
  await press(row("books"), "Limit");
  await rate.fill("1O");
  await press(page, "Yes, limit");
  await sees("must be a number", page.getByRole("dialog"));
  await rate.fill("0.5");
  await press(page, "Yes, limit");
  await isTold("is limited to 0.5/s with a burst of 2, by an override.");
  expect((await client.queues.describe("books")).rateLimit).toEqual({ perSecond: 0.5, burst: 2, source: "override" });

  await row("books").locator("[aria-busy=true]").waitFor({ state: "detached" });
  await press(row("books"), "Limit");
  await rate.fill("");
  await press(page, "Yes, limit");
  await sees("A burst goes with a rate.", page.getByRole("dialog"));
  await burst.fill("");
  await press(page, "Yes, limit");
  await isTold("is limited to 5/s with a burst of 2, from the configuration.");
});

it("overrides one of a group's limits and keeps the other, and ends the override", async () => {
  const { page, client, go, row, press, sees, isTold } = await openConsole();
  const group = { key: "tenant-7", concurrency: 1, rateLimit: { perSecond: 50, burst: 5 } };
  await client.submitMany(Array(5).fill({ ...place, group }));
  await go("Groups");
  await press(row("tenant-7"), "Limit");
  await page.getByLabel("Tasks at once").fill("3");
  await press(page, "Yes, limit");
  await sees("3 at once, 50/s with a burst of 5 (overridden)", row("tenant-7"));

  await press(row("tenant-7"), "Limit");
  for (const input of await page.getByRole("dialog").getByRole("textbox").all()) await input.fill("");
  await press(page, "Yes, limit");
  await isTold("has the limits that its tasks are submitted with");
  expect(await client.groups.describe("tenant-7")).toMatchObject({ concurrency: 1, overridden: false });
});

it("retries a cancelled task, and all that match only where the filter names that state", async () => {
  const { page, client, visit, row, press, sees, isTold, stateOf } = await openConsole();
  for (const id of ["one", "two", "three"]) await (await client.submit({ ...place, id })).cancel();
  await visit("tasks");
  await press(row("three"), "Retry");
  await press(page, "Yes, retry");
  await isTold('"three" will run again.');
  await press(page, "Retry all that match");
  await isTold("No failed task matches.");

  await visit("tasks?state=cancelled");
  await press(page, "Retry all that match");
  await sees("Retry 2 cancelled tasks", page.getByRole("dialog"));
  await press(page, "Yes, retry");
  await isTold("2 of 2 tasks retried.");
  expect(await Promise.all(["one", "two", "three"].map(stateOf))).toEqual(["parked", "parked", "parked"]);
});

it("forgets a retired queue for everybody, until it is used again", async () => {
  const { page, client, worker, row, button, press, sees, isTold } = await openConsole();
  await worker({ queues: ["render"], activities: { resize: () => {} } });
  await (await client.submit(place)).cancel();
  await press(row("books"), "Forget");
  await press(page, "Yes, forget");
  await isTold('The queue "books" is forgotten');
  await page.reload();
  await page.locator(".all-clear").waitFor();
  expect([await row("books").count(), await button(page, "Forget").count()]).toEqual([0, 0]);
  for await (const { name } of client.queues.list()) expect(name).toBe("render");

  const task = await client.submit(place);
  await sees("NO_LIVE_POLLERS", row("books"));
  await task.cancel();
  await button(row("books"), "Forget").waitFor();
});

it("lists a paused group with nothing waiting, until it is resumed", async () => {
  const { page, client, row, press, sees, go } = await openConsole();
  await client.groups.pause("tenant-7");
  await go("Groups");
  await sees("paused", row("tenant-7"));
  await press(row("tenant-7"), "Resume");
  await page.mouse.move(0, 0);
  await sees("no group is paused or overridden");
});

it("leaves the focus where an action was taken, and on no other button", async () => {
  const config = { queues: [{ name: "archive" }, { name: "books" }] };
  const { page, row, button, visit, submitUntil } = await openConsole({ config });
  const focused = page.locator(":focus");
  async function confirmByKeyboard(opener, answer) {
    await opener.press("Enter");
    await button(page, answer).press("Enter");
  }
  await confirmByKeyboard(button(row("books"), "Pause"), "Go back");
  await button(row("books"), "Pause").and(focused).waitFor();
  await confirmByKeyboard(button(row("books"), "Pause"), "Yes, pause");
  await button(row("books"), "Resume").waitFor();
  await row("books").and(focused).waitFor();
  await page.keyboard.press("Tab");
  await row("books").getByRole("link", { name: "books" }).and(focused).waitFor();

  await submitUntil("parked", { ...place, id: "invoice" });
  await visit("tasks?state=parked");
  await confirmByKeyboard(button(row("invoice"), "Cancel"), "Yes, cancel");
  await row("Left this list").and(focused).waitFor();

  await visit("task?id=invoice");
  await confirmByKeyboard(button(page, "Retry"), "Yes, retry");
  await page.locator("header").and(focused).waitFor();
});
