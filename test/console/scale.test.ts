import { expect, it } from "vitest";
import { EVENT, eventKey } from "../../shared/diagnosis/events.store.ts";
import { DAY, HOUR, SECOND } from "../../shared/protocol/limits.ts";
import { Table } from "../../shared/table/table.ts";
import { commandLine } from "../support/cli.ts";
import { until } from "../support/local.ts";
import { openConsole, quarantinedWorker } from "./open-console.ts";

const quick = () => "done";
const mail = { queue: "mail", activity: "quick" };
const reports = { queue: "reports", activity: "quick" };

/** Stores events of the past, which no operation can raise. */
async function storeEvents({ dynamodb, resources }, events) {
  const clock = { now: Date.now };
  const table = new Table({ dynamodb, resources, clock, random: Math.random }, () => {});
  const docs = events.map(({ time, queue = "mail", summary }) => ({
    id: summary,
    namespace: "default",
    type: "DispatchParked",
    time,
    detail: { queue, summary },
  }));
  await table.putAll(
    EVENT,
    docs.map((doc) => ({ key: eventKey(doc), doc })),
  );
}

/** Makes the page rest for an hour between readings of the namespace, as it does for longer in a larger one. */
function slowReadings(page, isDown = () => false) {
  return page.route("**/api/overview?*", async (route) => {
    if (isDown()) return route.fulfill({ status: 502, json: { error: { code: "UNAVAILABLE", message: "Down." } } });
    const reading = await (await route.fetch()).json();
    return route.fulfill({ json: { ...reading, refreshMs: HOUR } });
  });
}

it("reads only the latest of thousands of events, says so, and leads back through all of them once", async () => {
  const { page, local, visit, sees, server } = await openConsole();
  const burstAt = Date.now() - 10 * HOUR;
  const burst = Array.from({ length: 2300 }, (_, at) => ({ time: burstAt + 10 * at, summary: `burst-${at}` }));
  await storeEvents(local, [{ time: burstAt - HOUR, queue: "gpu", summary: "the cause" }, ...burst]);

  await visit("events");
  await sees("burst-2299", page.locator("tbody tr").first());
  await sees(/Events before .* have not been read/);

  const told = [];
  for (let query = ""; query !== undefined; ) {
    const { events, unreadUntil } = await (await fetch(`${server.url}/api/events?${query}`)).json();
    told.push(...events.map(({ id }) => id));
    query = unreadUntil && `until=${unreadUntil}`;
  }
  expect(told).toEqual([...burst.map(({ summary }) => summary).reverse(), "the cause"]);

  await visit("events?queue=gpu");
  const [cause, earlier] = [page.getByText("the cause"), page.getByRole("link", { name: "Earlier events" })];
  await sees("No event since then matches.");
  while (!(await cause.isVisible())) {
    const address = await earlier.getAttribute("href");
    await earlier.click();
    await page.locator(`a[href="${address}"]`).waitFor({ state: "detached" });
    await cause.or(earlier).first().waitFor();
  }
});

it("shows the day before an end time that is long past, and refuses a time that is none", async () => {
  const { local, visit, sees } = await openConsole();
  const time = Date.now() - 3 * DAY;
  await storeEvents(local, [{ time, summary: "long ago" }]);
  await visit(`events?until=${new Date(time + SECOND).toISOString()}`);
  await sees("long ago");
  await visit("events?until=yesterday");
  await sees(/until.*"yesterday"/);
});

it("calls no queue or sequence well whose tasks may wait in a group that was not read", async () => {
  const { page, client, worker, visit, sees, row, go } = await openConsole();
  await worker({ queues: ["mail", "reports"], activities: { quick } });
  const groups = Array.from({ length: 25 }, (_, at) => ({ key: `tenant-${10 + at}`, concurrency: 1 }));
  await client.submitMany(groups.map((group) => ({ queue: "gpu", activity: "train", group })));
  await client.submitMany(groups.slice(0, 24).map((group) => ({ ...mail, group })));
  await client.sequences.create({ name: "ledger", ...reports, group: groups[24] });
  await client.sequences.advance("ledger", 1);

  await sees("may wait in groups", row("reports"));
  await sees("24+", page.locator(".tile", { hasText: "Waiting in groups" }));
  await go("Sequences");
  await sees("may wait in its group", row("ledger"));
  await visit("group?name=tenant-34");
  await page.locator(".facts .badge.stuck").waitFor();
});

it("gives a queue no all-clear while its task is far back in a group's line", async () => {
  const { page, client, worker, visit, sees } = await openConsole();
  await worker({ queues: ["mail", "reports"], activities: { quick } });
  const group = { key: "tenant-7", concurrency: 1 };
  await client.groups.pause(group.key);
  await client.submitMany(Array(100).fill({ ...mail, group }));
  await client.submit({ ...reports, group });
  await visit("?queue=reports");
  await sees('Tasks of "reports" may wait in groups.');
  expect(await page.locator(".all-clear").count()).toBe(0);
});

it("leaves a queue green that has nothing to do with a long line in a group", async () => {
  const { local, client, worker, sees, row, submitUntil } = await openConsole();
  await worker({ queues: ["mail", "reports"], activities: { quick } });
  await submitUntil("completed", { ...reports, group: { key: "tenant-8", concurrency: 1 } });
  await client.groups.pause("tenant-7");
  await client.submitMany(Array(150).fill({ ...mail, group: { key: "tenant-7", concurrency: 1 } }));
  await sees("100+ in groups", row("mail"));
  expect(await row("reports").locator(".badge.fine").innerText()).toBe("ok");
  expect((await commandLine(local.endpoint)("why reports --json")).json.findings).toEqual([]);
});

it("reaches every group that has tasks waiting", async () => {
  const { page, client, visit, sees, press } = await openConsole();
  const groups = Array.from({ length: 201 }, (_, at) => ({ key: `tenant-${100 + at}`, concurrency: 1 }));
  await client.submitMany([...groups, ...groups].map((group) => ({ ...mail, group })));
  await visit("groups");
  await page.getByRole("link", { name: "Read more groups" }).click();
  await sees("1 to 100 of 201");
  await press(page, "Next page");
  await press(page, "Next page");
  await sees("tenant-300");
});

it("lists the workers that need attention before the others", async () => {
  const opened = await openConsole();
  const { page, client, worker, go, sees } = opened;
  const ids = [];
  for (let at = 0; at < 12; at++) ids.push((await worker({ queues: ["mail"], activities: { quick } })).id);
  const cordoned = ids.sort().at(-1);
  await client.workers.cordon(cordoned);
  const quarantined = await quarantinedWorker(opened, { queue: "render", activity: "draw" });
  await go("Workers");
  await sees("quarantined", page.locator("tbody"));
  const listed = await page.locator("tbody td:first-child").allInnerTexts();
  expect(listed.slice(0, 2)).toEqual([quarantined, cordoned]);
});

it("dates the page, and its workers' heartbeats, by the oldest reading that it shows", async () => {
  const { page, worker, go } = await openConsole();
  await worker({ queues: ["mail"], activities: { quick } });
  await go("Workers");
  const times = page.locator('.live, td[data-label="Seen"]');
  await until(async () => (await times.count()) === 2);
  await slowReadings(page);
  await page.reload();
  await until(async () => (await times.count()) === 2);
  const statusAnswers = async (count) => {
    for (let at = 0; at < count; at++) await page.waitForResponse("**/api/status?*");
  };
  await statusAnswers(2);
  const before = await times.allInnerTexts();
  await statusAnswers(3);
  expect(await times.allInnerTexts()).toEqual(before);
});

it("recovers as soon as the deployment answers, however rarely it is read", async () => {
  const { page, relay, sees } = await openConsole();
  let isDown = false;
  await slowReadings(page, () => isDown);
  await page.reload();
  await sees("Start a worker");

  isDown = true;
  relay.refuse("AccessDeniedException");
  const failures = ["overview", "status"].map((name) =>
    page.waitForResponse((response) => response.url().includes(`/api/${name}`) && !response.ok()),
  );
  await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
  await Promise.all(failures);
  await page.getByRole("alert").waitFor();

  isDown = false;
  relay.refuse(undefined);
  await page.getByRole("alert").waitFor({ state: "detached" });
});
