import { once } from "node:events";
import { expect, it } from "vitest";
import { refusal } from "../../infra/local/calls.ts";
import { until } from "../support/local.ts";
import { openConsole, quarantinedWorker } from "./open-console.ts";

const media = { queue: "media", activity: "split" };
const split = (children, ctx) => ctx.fork(children, { join: { activity: "quick" } });
const quick = () => "done";

it("draws a job as a tree with its progress, says why it waits, and follows it to its end", async () => {
  const { page, client, worker, visit, sees, button } = await openConsole();
  await worker({ queues: ["media"], activities: { split, quick } });
  const input = [...Array(39).fill({ activity: "quick" }), { queue: "gpu", activity: "transcode" }];
  await client.submit({ ...media, id: "video", input });
  await visit("task?id=video");
  const job = page.getByRole("region", { name: "Job" });
  await sees("39 of 40 children completed", job);
  await sees('38 more: 38 "quick" completed', job);
  await sees('It is parked on "gpu", where no worker offers "transcode".', page.getByRole("article"));
  expect(await button(page, "Resume").count()).toBe(0);

  await job.getByRole("link", { name: /:39$/ }).click();
  await page.getByRole("heading", { name: /:39$/, level: 1 }).waitFor();
  await page.locator("dl").getByRole("link", { name: "video" }).click();
  await page.getByRole("heading", { name: "video", level: 1 }).waitFor();
  await worker({ queues: ["gpu"], activities: { transcode: quick } });
  await sees("40 of 40 children completed", job);
  await sees('"done"', page.getByRole("region", { name: "Result of the latest task" }));
});

it("shows a task's steps and wait, links it with its cleanup, and says that a retry begins again", async () => {
  const { page, worker, visit, sees, press, submitUntil } = await openConsole();
  let drafts = 0;
  async function book(_, ctx) {
    await ctx.step("<b>draft</b>", () => ++drafts);
    await ctx.step.waitFor("editor");
    return ctx.reject("Declined.");
  }
  await worker({ queues: ["venues"], activities: { book } });
  const cleanup = { activity: "quick", queue: "undo" };
  const job = await submitUntil("suspended", { queue: "venues", activity: "book", id: "hall", cleanup });
  await visit("task?id=hall");
  await sees("<b>draft</b>", page.getByRole("region", { name: "Stored steps" }));
  await sees('waits in the step "editor"', page.getByRole("article"));

  await job.resume("no", { key: "editor" });
  await sees("Retry waits for its cleanup");
  await sees("quick on undo", page.getByRole("region", { name: "Job" }));
  await page
    .locator("dl")
    .getByRole("link", { name: /:cleanup$/ })
    .click();
  await sees('It is the cleanup of the job "hall"', page.getByRole("article"));
  await page.locator("dl").getByRole("link", { name: "hall" }).last().click();
  await worker({ queues: ["undo"], activities: { quick } });
  await press(page, "Retry");
  await sees("begins again from its first task", page.getByRole("dialog"));
  await press(page, "Yes, retry");
  await until(() => drafts === 2);
});

it("pages through a job's children once each", async () => {
  const { page, client, worker, visit } = await openConsole();
  await worker({ queues: ["media"], activities: { split } });
  await client.submit({ ...media, id: "video", input: Array(105).fill({ queue: "gpu", activity: "transcode" }) });
  await until(async () => (await client.queues.describe("gpu")).backlog.size === 105);
  await visit("tasks?parent=video");
  await page.getByRole("link", { name: "Next page" }).click();
  const indexes = async () =>
    (await page.locator("tbody td:first-child").allInnerTexts()).map((id) => id.split(":")[2]);
  await until(async () => (await indexes()).length === 5);
  expect(await indexes()).toEqual(["100", "101", "102", "103", "104"]);
});

it("offers no retry of a child alone, and retries its job for all that match", async () => {
  const { page, worker, visit, sees, row, button, press, submitUntil } = await openConsole();
  let runs = 0;
  const flaky = (_, ctx) => (++runs === 1 ? ctx.reject("No codec.") : "done");
  await worker({ queues: ["media"], activities: { split, quick, flaky } });
  const job = await submitUntil("failed", { ...media, id: "video", input: [{ activity: "flaky" }] });
  await visit("tasks?activity=flaky");
  await sees("See its job", row("flaky"));
  expect(await button(page, "Retry").count()).toBe(0);
  await press(page, "Retry all that match");
  await sees("through 1 failed job", page.getByRole("dialog"));
  await press(page, "Yes, retry");
  expect(await job.result()).toBe("done");
});

it("knows on the overview of a wait in a group, shows who holds its permits, and pauses it", async () => {
  const { page, client, worker, visit, sees, go, row, press, isTold } = await openConsole();
  await worker({ queues: ["mail"], activities: { quick } });
  const group = { key: "tenant-7", concurrency: 1 };
  await client.submit({ id: "holder", queue: "gpu", activity: "train", group });
  await client.submit({ id: "letter", queue: "mail", activity: "quick", group });
  await sees("GROUP_AT_LIMIT", row("mail"));
  await sees("1 in groups", row("mail"));
  await visit("?queue=mail");
  await page.getByRole("heading", { name: "mail", level: 1 }).waitFor();
  await sees('"holder" holds the permit. It is parked on "gpu"');
  expect(await page.locator(".all-clear").count()).toBe(0);

  await go("Groups");
  await sees("holder", row("tenant-7"));
  await page.getByRole("link", { name: "tenant-7" }).click();
  await sees("NO_LIVE_POLLERS", page.getByRole("region", { name: "Holders of its permits" }));
  await press(page, "Pause");
  await press(page, "Yes, pause");
  await isTold('The group "tenant-7" is paused.');
  expect((await client.groups.describe("tenant-7")).paused).toBe(true);
  await press(page, "Resume");
  await until(async () => !(await client.groups.describe("tenant-7")).paused);
});

it("tells a holder whose handler goes on from one whose permit the control plane has not freed", async () => {
  let isFailing = false;
  const writesGroup = ({ action, input }) =>
    /^(Put|Update|Delete)Item$/.test(action) && (input.Key ?? input.Item).pk.S.startsWith("GR#");
  const { page, client, worker, visit, sees, submitUntil } = await openConsole({
    intercept: async (call, next) =>
      isFailing && writesGroup(call) ? refusal("InternalServerError", "Down.", 500) : next(call),
  });
  const ends = new Map();
  const hold = (_, { taskId }) => new Promise((resolve) => ends.set(taskId, resolve));
  await worker({ queues: ["mail"], activities: { hold, quick } });
  const place = { queue: "mail", group: { key: "tenant-7", concurrency: 2 } };
  const deaf = await submitUntil("running", { ...place, id: "deaf", activity: "hold" });
  await submitUntil("running", { ...place, id: "finished", activity: "hold" });
  await submitUntil("parked", { ...place, id: "letter", activity: "quick" });
  await until(() => ends.size === 2);
  await deaf.cancel();
  await until(async () => (await client.groups.describe("tenant-7")).unstopped.includes("deaf"));
  isFailing = true;
  ends.get("finished")();

  await visit("group?name=tenant-7");
  const holder = (id) => page.getByRole("row").filter({ has: page.getByRole("link", { name: id, exact: true }) });
  await sees("HANDLER_NOT_STOPPED", holder("deaf"));
  await sees("DISPATCH_DELAYED", holder("finished"));
  await sees('"finished" is not running, and the control plane is late', page.getByRole("article"));
  isFailing = false;
});

it("shows a queue at its own limit, explains the wait, and leads to the tasks that hold its permits", async () => {
  const config = { queues: [{ name: "vendor", concurrency: 2 }] };
  const { page, worker, sees, row, press, submitUntil } = await openConsole({ config });
  const hold = (_, { signal }) => once(signal, "abort");
  await worker({ queues: ["vendor"], activities: { hold, quick } });
  for (const id of ["first", "second"]) await submitUntil("running", { id, queue: "vendor", activity: "hold" });
  const waiting = await submitUntil("parked", { id: "third", queue: "vendor", activity: "quick" });
  await sees("QUEUE_AT_LIMIT", row("vendor"));
  await sees('The configuration lets "vendor" run 2 tasks at once');

  await row("vendor").getByRole("link", { name: "2 of 2" }).click();
  await row("second").waitFor();
  expect(await row("third").count()).toBe(0);
  await press(row("first"), "Cancel");
  await press(page, "Yes, cancel");
  expect(await waiting.result()).toBe("done");
});

it("shows workers' labels, resources and quarantine, restores one, and tells both events in words", async () => {
  const opened = await openConsole();
  const { page, worker, sees, go, row, press, isTold } = opened;
  await worker({ queues: ["large"], activities: { quick }, labels: { vram: 24 }, resources: { gpu: 4 } });
  const id = await quarantinedWorker(opened, { queue: "render", activity: "draw" });
  await sees("WORKER_QUARANTINED", row("render"));

  await go("Workers");
  await sees("gpu 0/4", row("vram=24"));
  await sees(/Set aside for "draw" on "render": gpu-7 failed \d+ of \d+ with "device lost at gpu 0"/, row(id));
  await press(row(id), "Restore");
  await press(page, "Yes, restore");
  await isTold("is restored");
  await row(id).getByText("quarantined").waitFor({ state: "detached" });

  await go("Events");
  await sees(`The worker ${id} was set aside for "draw" tasks: gpu-7 failed`);
  await sees(`The worker ${id} takes "draw" tasks again: gpu-7 was restored because an operator said so.`);
});

it("finds tasks by tag, and runs a delayed one now", async () => {
  const { page, client, worker, sees, go, row, press } = await openConsole();
  await worker({ queues: ["mail"], activities: { quick } });
  const later = { queue: "mail", activity: "quick", delay: "1h" };
  const wanted = await client.submit({ ...later, id: "wanted", tags: { order: "A=17" } });
  await client.submit({ ...later, id: "unrelated", tags: { order: "B" } });
  await go("Tasks");
  await sees("unrelated");
  const search = (tag) =>
    page
      .getByLabel("Tag")
      .fill(tag)
      .then(() => press(page, "Filter"));
  await search("order");
  await sees("A tag is a name and a value");
  await search("order=A=17");
  await press(row("wanted"), "Run now");
  expect(await row("unrelated").count()).toBe(0);
  await press(page, "Yes, run now");
  expect(await wanted.result()).toBe("done");
});

it("tells in a chain's row how its job stands, and on its first page whose error it shows", async () => {
  const { page, client, worker, visit, sees, row } = await openConsole();
  const activities = {
    draft: (_, ctx) => ctx.continueWith({ activity: "check" }),
    check: (_, ctx) => ctx.continueWith({ activity: "send" }),
    send: () => Promise.reject(new Error("No stamp.")),
  };
  await worker({ queues: ["mail"], activities });
  const job = await client.submit({ id: "letter", queue: "mail", activity: "draft", retry: { maxAttempts: 1 } });
  await expect(job.result()).rejects.toThrow("No stamp.");
  for (const address of ["tasks", "tasks?activity=draft"]) {
    await visit(address);
    await sees(/now failed at send\s*No stamp\./, row("draft"));
  }

  await visit("task?id=letter");
  await sees("No stamp.", page.getByRole("region", { name: "Error of the latest task" }));
  await sees("No stamp.", page.getByRole("region", { name: "Runs of the latest task" }));
  expect(await page.getByText("No run of").count()).toBe(0);
});

it("shows a suspend's deadline in its row and on its page", async () => {
  const { page, worker, visit, sees, row, submitUntil } = await openConsole({ timezoneId: "UTC" });
  await worker({ queues: ["mail"], activities: { ask: (_, ctx) => ctx.suspend({ timeout: "3d" }) } });
  const task = await submitUntil("suspended", { id: "invoice", queue: "mail", activity: "ask" });
  const deadline = (await task.describe()).timesOutAt.slice(0, 19).replace("T", " ");
  await visit("tasks");
  await sees(`times out in 3 d ${deadline}`, row("invoice"));
  await visit("task?id=invoice");
  await sees(deadline, page.locator(".facts > div", { hasText: "Times out" }));
  await sees("Without one it fails with TIMED_OUT in", page.getByRole("article"));
});

it("shows a large fork's one failed child, though it is beyond those that are read and was continued", async () => {
  const { page, client, worker, visit, sees } = await openConsole();
  const activities = {
    split: (children, ctx) => ctx.fork(children, { join: { activity: "quick" }, onFailure: "continue" }),
    probe: (_, ctx) => ctx.continueWith({ activity: "decode" }),
    decode: (_, ctx) => ctx.reject("No codec."),
    quick,
  };
  await worker({ queues: ["media"], concurrency: 50, activities });
  const input = Array.from({ length: 230 }, (_, at) => ({ activity: at === 220 ? "probe" : "quick" }));
  await (await client.submit({ ...media, id: "video", input })).result();
  await visit("task?id=video");
  const children = page.getByRole("region", { name: "Job" }).locator("ul ul");
  await sees("No codec.", children);
  await children.getByRole("link", { name: /:220$/ }).waitFor();
});
