import { expect, it, onTestFinished, vi } from "vitest";
import { refusal } from "../../infra/local/calls.ts";
import { Connection } from "../../sdk/connection/connection.ts";
import { randomId, systemRandom } from "../../shared/protocol/ids.ts";
import { commandLine } from "../support/cli.ts";
import { until } from "../support/local.ts";
import { openConsole, quarantinedWorker } from "./open-console.ts";

const place = { queue: "books", activity: "post" };
const serving = { queues: ["books"], activities: { post: () => {} } };
const allClear = (page) => page.locator(".all-clear");

it("gives no all-clear while another namespace is stuck, and leads there by links that name it", async () => {
  const { page, client, worker, sees, go } = await openConsole();
  await worker(serving);
  await allClear(page).waitFor();
  await client.submit({ ...place, namespace: "acme", id: "theirs" });
  await sees("In the namespace acme");
  expect(await allClear(page).count()).toBe(0);

  await page.getByRole("link", { name: "acme" }).click();
  await sees(/npx taskberth work activities.mjs --queue books --endpoint \S+ --namespace acme/);
  await go("Tasks");
  expect(await page.getByRole("link", { name: "theirs" }).getAttribute("href")).toContain("namespace=acme");
  await page.getByLabel("Namespace").selectOption("default");
  await sees("There are no tasks.");
});

it("gives no all-clear while the table is throttling, and says so on every page", async () => {
  let calls = 0;
  const { page, worker, sees, row, go } = await openConsole({
    intercept: async (call, next) =>
      call.service === "dynamodb" && call.caller === "census" && calls++ % 10 === 0
        ? refusal("ThrottlingException", "Too fast.")
        : next(call),
  });
  await worker(serving);
  await sees(/raise the construct's warmThroughput/);
  await sees("TABLE_THROTTLED", row("books"));
  await page.locator(".live.slow").waitFor();
  expect(await page.locator(".fine").count()).toBe(0);

  await go("Workers");
  await sees("DynamoDB is throttling the deployment's table.");
});

it("gives no all-clear while a queue's tasks fail", async () => {
  const { page, worker, sees, row, submitUntil } = await openConsole();
  await worker({ queues: ["books"], activities: { post: () => Promise.reject(new Error("Locked.")) } });
  await submitUntil("failed", place);
  await sees('1 "post" task failed on "books".');
  await sees("ACTIVITY_FAILED", row("books"));
  expect(await allClear(page).count()).toBe(0);
});

it("gives no all-clear while a queue's tasks retry through an outage, and gives it once none is left to retry", async () => {
  const { page, client, worker, sees, row } = await openConsole();
  const post = (input) => (input === "mended" ? input : Promise.reject(new Error("Locked.")));
  await worker({ queues: ["books"], activities: { post } });
  const submitted = await client.submitMany(
    Array(10).fill({ queue: "books", activity: "post", retry: { maxAttempts: 2, initialDelay: "1h", maxDelay: "1h" } }),
  );
  await sees('"post" keeps failing on "books".');
  await sees("ACTIVITY_FAILING", row("books"));
  expect(await allClear(page).count()).toBe(0);

  await client.submit({ queue: "books", activity: "post", input: "mended" });
  await sees("RETRYING", row("books"));
  for (const { task } of submitted) await task.cancel();
  await allClear(page).waitFor();
});

it("counts delayed tasks, and is not green while any waits for another attempt", async () => {
  const { page, local, client, worker, sees, row, submitUntil } = await openConsole();
  const post = (input, ctx) =>
    input && ctx.attempt > 1 ? ctx.step.sleep("nap", "1h") : Promise.reject(new Error("Locked."));
  await worker({ queues: ["books"], activities: { post } });
  const delayed = row("books").locator('td[data-label="Delayed"]');
  await client.submit({ ...place, delay: "1h" });
  const sleeper = await client.submit({ ...place, input: true, retry: { initialDelay: 1 } });
  await until(async () => (await sleeper.describe()).waitsInStep === "nap");
  await sees(/^2$/, delayed);
  await allClear(page).waitFor();

  const retry = { initialDelay: "1h", maxDelay: "1h" };
  for (let each = 0; each < 6; each++) await submitUntil("delayed", { ...place, retry });
  await sees('6 "post" tasks on "books" wait for another attempt.');
  await sees("6 to retry", delayed);
  expect(await page.locator(".fine").count()).toBe(0);
  expect((await commandLine(local.endpoint)("why books --json")).json.reason).toBe("RETRYING");

  await client.submitMany(Array(100).fill({ queue: "later", activity: "post", delay: "1h" }));
  await sees("100+", row("later"));
  await sees("6 to retry", delayed);
});

it("gives a page that has just been opened no all-clear from what an earlier one learnt", async () => {
  const { page, client, worker, server, sees, submitUntil } = await openConsole();
  await worker(serving);
  const theirs = await worker({ ...serving, namespace: "acme" });
  await (await client.submit({ ...place, namespace: "acme" })).result();
  await submitUntil("completed", place);
  await page.waitForResponse(async (response) => /"acme","findings":\[\]/.test(await response.text()));
  await allClear(page).waitFor();

  await page.goto("about:blank");
  await theirs.stop();
  await client.submit({ ...place, namespace: "acme" });
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 5000, shouldAdvanceTime: true, advanceTimeDelta: 1 });
  onTestFinished(() => void vi.useRealTimers());
  await page.addInitScript(() => {
    new MutationObserver(() => {
      window.wasGreen ||= document.querySelector(".all-clear, aside .fine") !== null;
    }).observe(document, { childList: true, subtree: true });
  });
  await page.goto(server.url);
  await sees("In the namespace acme");
  expect(await page.evaluate(() => window.wasGreen)).toBe(false);
});

it("shows a worker that is quarantined for all that it offers as neither active nor capacity", async () => {
  const opened = await openConsole();
  const { page, sees, go, row } = opened;
  const id = await quarantinedWorker(opened, place);
  await sees("WORKER_QUARANTINED", row("books"));
  await sees("1 of 2", page.locator(".tile", { hasText: "Workers taking tasks" }));
  await sees(/^1$/, row("books").locator('td[data-label="Workers"]'));
  await go("Workers");
  expect(await row(id).locator(".badge").allInnerTexts()).toEqual(["quarantined"]);
});

it("averages a new queue's first burst over a whole minute", async () => {
  const { client, worker, page, sees } = await openConsole();
  await worker(serving);
  const submitted = await client.submitMany(Array(30).fill(place));
  for (const { task } of submitted) await task.result();
  await sees(/^0\.5$/, page.locator('td[data-label^="Started/s"]'));
  await sees("30 completed");
});

it("gives no all-clear once a queue's only worker is dead, and tells of it in words", async () => {
  const { page, local, sees, visit } = await openConsole({ config: { workerLease: "2s" } });
  const connection = new Connection({ endpoint: local.endpoint });
  onTestFinished(() => connection.close());
  const profile = { queues: ["books"], activities: ["post"], concurrency: 1 };
  await connection.worker("register", { worker: randomId(systemRandom), ...profile });
  await sees('no worker takes tasks from "books"');
  expect(await allClear(page).count()).toBe(0);

  await visit("events?queue=books");
  await sees("stopped sending heartbeats and was expired. It held 0 tasks.");
  await visit("events?queue=render");
  await sees("No event matches.");
});

it("puts a drain before any number of stuck queues, and on every page", async () => {
  const { page, client, sees, go, press } = await openConsole();
  await client.submitMany(Array.from({ length: 7 }, (_, at) => ({ queue: `queue-${at}`, activity: "post" })));
  await client.drain();
  await page.getByRole("article").first().filter({ hasText: "is drained" }).waitFor();
  await press(page, "Show 2 more");
  await sees('on "queue-6"');
  await go("Workers");
  await sees("The deployment is drained");
});

it("counts no cordoned worker as capacity, and no starts on a paused queue", async () => {
  const { page, client, worker, sees, submitUntil } = await openConsole();
  await worker({ ...serving, concurrency: 3 });
  await client.workers.cordon((await worker({ ...serving, concurrency: 5 })).id);
  await submitUntil("completed", place);
  await sees("1 of 2", page.locator(".tile", { hasText: "Workers taking tasks" }));
  await sees("0 of 3", page.locator(".tile", { hasText: "slots in use" }));

  await client.queues.pause("books");
  await sees("QUEUE_PAUSED");
  expect((await client.queues.describe("books")).rates.dispatched).toBeGreaterThan(0);
  expect(await page.locator('td[data-label^="Started/s"]').innerText()).toBe("0");
});

it("says within ten seconds that a hung deployment's page is out of date, and recovers", async () => {
  const { page, relay, worker, sees } = await openConsole();
  await worker(serving);
  await page.clock.install();
  await page.reload();
  await allClear(page).waitFor();

  const release = relay.hold();
  const asked = relay.calls("status");
  await until(() => relay.calls("status") > asked);
  // The page asks every 2 s, so its clock is stopped at most 10 s after the deployment's last answer.
  await page.clock.pauseAt((await page.evaluate(() => Date.now())) + 8000);
  await sees("This page is out of date", page.getByRole("alert"));
  expect(await allClear(page).count()).toBe(0);

  release();
  await page.clock.resume();
  await allClear(page).waitFor();
  expect(await page.getByRole("alert").count()).toBe(0);
});

it.each([
  ["AccessDeniedException", "grantOperate()"],
  ["ExpiredTokenException", "Sign in to AWS"],
])("says what to do about %s, at the start and later", async (errorType, advice) => {
  const { page, relay, worker, sees } = await openConsole();
  await worker(serving);
  await allClear(page).waitFor();
  relay.refuse(errorType);
  await sees(advice, page.getByRole("alert"));
  expect(await allClear(page).count()).toBe(0);
  await page.reload();
  await sees(advice, page.getByRole("alert"));
  relay.refuse(undefined);
  await allClear(page).waitFor();
});

it("shows a job, and its schedule, as failed where the last task failed", async () => {
  const { page, client, worker, sees, go, row } = await openConsole();
  const activities = {
    post: (_, ctx) => ctx.continueWith({ activity: "mail" }),
    mail: (_, ctx) => ctx.reject("No stamp."),
  };
  await worker({ queues: ["books"], activities });
  await client.schedules.put({ name: "yearly", cron: "@yearly", ...place });
  const run = await client.schedules.trigger("yearly");
  await expect(run.result()).rejects.toMatchObject({ code: "REJECTED" });

  await go("Tasks");
  await sees("continued", row(run.id));
  await page.getByRole("link", { name: run.id }).click();
  await sees("No stamp.", page.getByRole("article"));
  expect(await page.locator("main .badge.fine").count()).toBe(0);
  await page.getByRole("link", { name: "yearly", exact: true }).click();
  await sees("No stamp.", page.getByRole("region", { name: "Recent runs" }));
  expect(await page.getByRole("region", { name: "Next runs" }).locator("tbody tr").count()).toBe(5);
  await go("Schedules");
  await sees("last run failed", row("yearly"));
});

it("says why a sequence that nobody serves does not move", async () => {
  const { page, client, sees, go, row } = await openConsole();
  await client.sequences.create({ name: "ledger", ...place });
  await client.sequences.advance("ledger", 3);
  await go("Sequences");
  await sees("no worker can run it", row("ledger"));
  await page.getByRole("link", { name: "ledger" }).click();
  await sees('No worker can run "post" on "books", so its items wait (NO_LIVE_POLLERS).');
  await page.getByRole("link", { name: "See why" }).click();
  await sees("npx taskberth work");
});

it("says of a sequence that is stopped and blocked that it is both", async () => {
  const { page, client, worker, sees, go, row } = await openConsole();
  await worker({ queues: ["books"], activities: { post: (_, ctx) => ctx.reject("No.") } });
  await client.sequences.create({ name: "ledger", ...place });
  await client.sequences.advance("ledger", 3);
  await sees("is blocked at item 1");
  await client.sequences.stop("ledger");
  await sees("It is also stopped");
  await go("Sequences");
  await sees(/blocked at 1\s*stopped/, row("ledger"));
  await page.getByRole("link", { name: "ledger" }).click();
  await sees("Item 1 failed or was cancelled.");
  await sees("An operator stopped this sequence.");
});

it("shows a reason and an event type that it does not know", async () => {
  const { page, client, sees, go } = await openConsole();
  await client.submit(place);
  await page.route("**/api/tasks?*", async (route) => {
    const answer = await (await route.fetch()).text();
    await route.fulfill({ body: answer.replace("NO_LIVE_POLLERS", "MOON_PHASE") });
  });
  const event = {
    id: "1",
    type: "MoonRose",
    time: new Date().toISOString(),
    detail: { queue: "books", height: 3 },
    queues: ["books"],
  };
  await page.route("**/api/events?*", (route) => route.fulfill({ json: { events: [event], refreshMs: 2000 } }));
  await go("Tasks");
  await sees("MOON_PHASE");
  await go("Events");
  await sees(/MoonRose\s*books\s*height: 3/);
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

it("says on a task's page what its group waits for", async () => {
  const { page, client, sees, visit } = await openConsole();
  const group = { key: "tenant-7", concurrency: 1 };
  await client.submit({ queue: "gpu", activity: "train", id: "first", group });
  await client.submit({ ...place, id: "second", group });
  const finding = page.getByRole("article");
  await visit("task?id=second");
  await sees(/The group is full.*"first" holds the permit. It is parked on "gpu"/, finding);
  await sees("tenant-7 (1 at once)");
  await client.groups.pause(group.key);
  await sees('An operator paused "tenant-7".', finding);
  await client.groups.setLimits(group.key, { rateLimit: { perSecond: 0 } });
  await client.groups.resume(group.key);
  await sees("limits the group to 0/s, so nothing starts.", finding);
});

it("shows no schedule as green while its last run is waiting to be retried", async () => {
  const { page, client, worker, sees, go, row } = await openConsole();
  await worker({ queues: ["books"], activities: { post: () => Promise.reject(new Error("Locked.")) } });
  const retry = { initialDelay: "1h", maxDelay: "1h" };
  await client.schedules.put({ name: "yearly", cron: "@yearly", ...place, retry });
  await client.schedules.trigger("yearly");
  await go("Schedules");
  await sees("delayed", row("yearly"));
  expect(await page.locator("main .badge.fine").count()).toBe(0);
});
