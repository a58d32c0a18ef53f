import { once } from "node:events";
import { createServer } from "node:http";
import { expect, it, onTestFinished } from "vitest";
import { RESTART_NOTE } from "../../cli/output/chunks.ts";
import { relay } from "../../examples/stream-relay.ts";
import { invoked, refusal } from "../../infra/local/calls.ts";
import { until } from "../support/local.ts";
import { openConsole } from "./open-console.ts";

const MARKUP = '<img src="x" onerror="alert(1)">';

/** Emits what it is resumed with. "end" completes it, and "fail" fails it. */
async function converse(first, ctx) {
  if (ctx.resumeValue === "fail" && first !== "mended") return ctx.reject("No luck.");
  await ctx.emit(first === "mended" ? "mended" : (ctx.resumeValue ?? first));
  return ctx.resumeValue === "end" || first === "mended" ? null : ctx.suspend();
}

const CONVERSATION = { id: "talk", queue: "model", activity: "converse" };
const SERVING = { queues: ["model"], activities: { converse } };
const panelOf = (page) => page.getByRole("region", { name: "Stream" });
const textOf = (page) => panelOf(page).locator("pre").allTextContents();

it("shows a live stream as text to a console that may make no reply queue, and goes on after a break", async () => {
  let refused = 0;
  const { page, client, worker, visit, sees, server, serve } = await openConsole({
    async intercept(call, next) {
      if (!invoked(call) || JSON.parse(call.input.Payload).op !== "listen") return next(call);
      refused++;
      return refusal("AccessDeniedException", "Not authorized.", 403);
    },
  });
  const task = await client.submit({ ...CONVERSATION, input: MARKUP });
  await visit("task?id=talk");
  await sees("NO_LIVE_POLLERS");
  expect(await panelOf(page).count()).toBe(0);

  await worker(SERVING);
  await sees(MARKUP, panelOf(page));
  await sees("live", panelOf(page));
  await task.resume({ step: 2 });
  await sees('{"step":2}', panelOf(page));

  await server.stop();
  await sees("reconnecting", panelOf(page));
  await task.resume("end");
  onTestFinished((await serve(Number(new URL(server.url).port))).stop);
  await sees("complete", panelOf(page));
  expect(await textOf(page)).toEqual([`${MARKUP}\n{"step":2}\nend`]);
  expect(refused).toBeGreaterThan(0);
});

it("ends a stream with its job's error, and marks the restart when the job is retried", async () => {
  const { page, client, worker, visit, sees } = await openConsole();
  await worker(SERVING);
  const task = await client.submit({ ...CONVERSATION, input: "first" });
  await task.resume("fail");
  await visit("task?id=talk");
  await sees("REJECTED", panelOf(page));
  await task.retry({ input: "mended" });
  await sees("complete", panelOf(page));
  await sees(RESTART_NOTE, panelOf(page));
  expect(await textOf(page)).toEqual(["first", "mended"]);
});

it("keeps only the end of a long stream, and gives the command for all of it", async () => {
  const { page, client, worker, visit, sees } = await openConsole({ viewport: { width: 375, height: 700 } });
  async function flood(_, ctx) {
    for (let n = 0; n < 12; n++) await ctx.emit("é".repeat(100_000));
    await ctx.emit("the last word");
  }
  await worker({ queues: ["model"], activities: { flood } });
  await client.submit({ id: "long", queue: "model", activity: "flood" });
  await visit("task?id=long");
  await sees("complete", panelOf(page));
  await sees("taskberth tasks stream long", panelOf(page));
  expect(await textOf(page)).toEqual(["the last word".padStart(100_000, "é")]);
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(375);
});

it("the relay of the examples serves a browser's own EventSource through breaks, and tells it of a failure", async () => {
  const { page, local, client, worker } = await openConsole();
  await worker(SERVING);
  const task = await client.submit({ ...CONVERSATION, input: "one\n\n" });
  let relaying = local.client();
  const server = createServer((request, response) => {
    if (request.url === "/events") void relay(relaying.task(task.id), request, response);
    else response.end("A page.");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  await page.goto(`http://127.0.0.1:${server.address().port}/`);
  await page.evaluate(() => {
    window.heard = [];
    const events = new EventSource("/events");
    events.onmessage = ({ data }) => heard.push(JSON.parse(data).value);
    for (const end of ["completed", "failed"]) {
      events.addEventListener(end, ({ data }) => {
        heard.push(`${end} ${data}`);
        events.close();
      });
    }
  });
  const hears = (count) => until(async () => (await page.evaluate(() => heard.length)) >= count);

  await hears(1);
  server.closeAllConnections();
  await task.resume("two");
  await hears(2);
  // A server that shuts down closes its client, which is no failure of the job.
  await relaying.close();
  relaying = local.client();
  await task.resume("three");
  await hears(3);
  await task.resume("fail");
  await hears(4);
  expect(await page.evaluate(() => heard)).toEqual(["one\n\n", "two", "three", 'failed {"code":"REJECTED"}']);
});
