import { expect, it } from "vitest";
import { MINUTE } from "../../shared/protocol/limits.ts";
import { until } from "../support/local.ts";
import { openConsole } from "./open-console.ts";

const place = { queue: "books", activity: "post" };

const chart = (page, title) => page.getByRole("figure").filter({ has: page.getByRole("heading", { name: title }) });

it("shows an incident that was over before the page was opened, and the minutes that went unrecorded", async () => {
  const { page, local, client, worker, sees, server } = await openConsole();
  await page.goto("about:blank");
  async function pass(minutes) {
    for (let passed = 0; passed < 2 * minutes; passed++) {
      await local.advance(MINUTE / 2);
      await local.tick();
    }
  }
  const requests = [...Array(11).fill(place), { ...place, input: "bad", retry: { maxAttempts: 2, initialDelay: 0 } }];
  const submitted = await client.submitMany(requests);
  await pass(3);
  const post = (input) => (input === "bad" ? Promise.reject(new Error("no")) : null);
  const serving = await worker({ queues: ["books"], concurrency: 4, activities: { post } });
  await Promise.allSettled(submitted.map(({ task }) => task.result()));
  await serving.stop();
  await pass(3);

  await page.goto(server.url);
  await sees("0", page.locator(".tile", { hasText: "Waiting" }));
  await sees("12 waiting at most", chart(page, "Backlog"));
  for (const total of ["11 completed", "13 started", "1 retried", "1 failed"])
    await sees(total, chart(page, "Throughput"));
  expect(await chart(page, "Wait").count()).toBe(0);
  expect(await page.getByText(/Not recorded|may be too low/).count()).toBe(0);

  await page.getByRole("table").getByRole("link", { name: "books" }).click();
  await sees(/^\d(\.\d)?m highest median$/, chart(page, "Wait"));
  await sees(/s highest p95$/, chart(page, "Run time"));

  await local.advance(120 * MINUTE);
  await local.tick();
  await sees("0 waiting at most", chart(page, "Backlog"));
  await sees(/^Not recorded from \d\d:\d\d to \d\d:\d\d/, chart(page, "Backlog"));
  await sees(/Counts may be too low from/, chart(page, "Throughput"));

  await page.setViewportSize({ width: 390, height: 500 });
  const week = page.getByRole("link", { name: "7 days" });
  await week.scrollIntoViewIfNeeded();
  const scrolled = await page.evaluate(() => scrollY);
  await week.click();
  await sees("12 waiting at most", chart(page, "Backlog"));
  expect(page.url()).toMatch(/queue=books&span=7d/);
  await until(async () => scrolled > 0 && (await page.evaluate(() => scrollY)) === scrolled);
});

it("refuses a span that it does not offer", async () => {
  const { visit, sees, client } = await openConsole();
  await client.submit(place);
  await visit("?span=forever");
  await sees("span must be one of 1h, 6h, 24h, 7d");
});
