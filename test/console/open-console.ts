import type { Browser } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { startConsole } from "../../cli/console/server.ts";
import { AS_WRITTEN } from "../../sdk/connection/internals.ts";
import { deployLocally, until } from "../support/local.ts";
import { launchChromium } from "./browser.ts";
import { startRelay } from "./relay.ts";

let browser: Browser;
beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser?.close());

/**
 * A page on a deployment of its own. The test fails if the page throws, breaks its policy, or asks for anything remote.
 * A failed test prints the page's address and what it showed.
 */
export async function openConsole({ config = {}, dashboard = undefined, intercept = undefined, ...pageOptions } = {}) {
  const local = await deployLocally({ config, intercept });
  const relay = await startRelay(local.endpoint);
  const client = local.client();
  const serve = (port) =>
    startConsole(local.client({ endpoint: relay.endpoint, [AS_WRITTEN]: true }), {
      target: { endpoint: local.endpoint },
      dashboard,
      port,
    });
  const server = await serve(0);
  const page = await browser.newPage(pageOptions);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  page.on("request", (request) => request.url().startsWith("http://127.0.0.1:") || faults.push(request.url()));
  onTestFinished(async ({ task }) => {
    if (task.result?.state === "fail") {
      const shown = await page.locator("body").innerText().catch(String);
      console.error(`The page at ${page.url()} showed:\n${shown}`);
    }
    await page.close();
    await server.stop();
    expect(faults).toEqual([]);
  });
  await page.goto(server.url);

  const button = (scope, name) => scope.getByRole("button", { name, exact: true });
  const stateOf = async (id) => (await client.task(id).describe()).state;
  return {
    local,
    relay,
    page,
    client,
    server,
    serve,
    button,
    stateOf,
    worker: local.worker,
    row: (text) => page.getByRole("row").filter({ hasText: text }),
    press: (scope, name) => button(scope, name).click(),
    async go(name) {
      await page.getByRole("navigation").getByRole("link", { name }).click();
      await page.getByRole("heading", { name, level: 1 }).waitFor();
    },
    /** Waits until the page has taken up the address, which it shows by adding the namespace to it. */
    async visit(address) {
      await page.goto(`${server.url}/#/${address}`);
      await page.waitForURL(/[?&]namespace=/);
    },
    sees: (text, scope = page.getByRole("main")) => scope.getByText(text).first().waitFor(),
    isTold: (text) => page.getByRole("status").getByText(text).waitFor(),
    /** Submits a task and waits until it is in `state`. */
    async submitUntil(state, request) {
      const task = await client.submit({ retry: { maxAttempts: 1 }, ...request });
      await until(async () => (await stateOf(task.id)) === state);
      return task;
    },
  };
}

/** Starts a broken worker and a sound one, and gives them tasks until the broken one is set aside. Gives its id. */
export async function quarantinedWorker({ worker, client }, { queue, activity }) {
  const activities = { [activity]: () => Promise.reject(new Error("device lost\nat gpu 0")) };
  const { id } = await worker({ queues: [queue], node: "gpu-7", activities });
  const tasks = await client.submitMany(
    Array(6).fill({ queue, activity, retry: { initialDelay: "1h", maxDelay: "1h" } }),
  );
  for (const { task } of tasks) await until(async () => (await task.describe()).state === "delayed");
  await worker({ queues: [queue], activities: { [activity]: () => null } });
  for (const { task } of tasks) await task.runNow();
  await until(async () => (await client.queues.describe(queue)).workers.some(({ quarantined }) => quarantined));
  return id;
}
