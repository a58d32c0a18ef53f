import { expect, it, onTestFinished } from "vitest";
import { startConsole } from "../../cli/console/server.ts";
import { openConsole } from "./open-console.ts";

it("opens only by the address with its token, which then leaves the address and is in no link", async () => {
  const { page, client, local, sees, go } = await openConsole();
  await client.submit({ id: "private", queue: "render", activity: "resize" });
  const token = "the-consoles-token";
  const guarded = await startConsole(client, { target: { endpoint: local.endpoint }, port: 0, token });
  onTestFinished(guarded.stop);
  const { origin } = new URL(guarded.url);

  await page.goto(`${origin}/#/tasks`);
  await sees(/Open the whole address/);
  expect(await page.locator("body").innerText()).not.toContain("private");

  await page.goto(guarded.url);
  await go("Tasks");
  await sees("private");
  const links = await page.locator("a").evaluateAll((all) => all.map(({ href }) => href));
  expect([page.url(), ...links].filter((address) => address.includes(token))).toEqual([]);
  expect(await page.context().cookies()).toEqual([]);

  await page.reload();
  await page.getByRole("row").filter({ hasText: "private" }).getByRole("button", { name: "Cancel" }).waitFor();
});
