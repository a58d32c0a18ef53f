import { expect, it } from "vitest";
import { DAY } from "../../shared/protocol/limits.ts";
import { until } from "../support/local.ts";
import { openConsole } from "./open-console.ts";

const MARKUP = "<img src=x onerror=alert(1)>";

const activities = {
  order: (_, ctx) => ctx.continueWith({ activity: "draft" }),
  draft: (_, ctx) => ctx.continueWith({ activity: "approve" }),
  approve: (_, ctx) => (ctx.resumeValue ? ctx.continueWith({ activity: "send" }) : ctx.suspend()),
  send(_, ctx) {
    if (ctx.attempt === 1) throw new Error(`${"Wordy. ".repeat(40)}No stamp.`, { cause: new Error(MARKUP) });
    return "sent";
  },
};

it.for([1280, 390])(
  "shows a job's timeline with its gap, and each run with its whole error, at %i px",
  async (width) => {
    const { local, page, client, worker, visit, sees } = await openConsole({ viewport: { width, height: 900 } });
    const first = await worker({ queues: ["mail"], activities });
    const job = await client.submit({ id: "letter", queue: "mail", activity: "order" });
    await until(async () => (await job.describe({ follow: true })).state === "suspended");
    await first.stop();
    await local.advance(8 * DAY);
    await worker({ queues: ["mail"], node: "post-room", activities });
    await job.resume(true);
    await job.result();

    await visit("task?id=letter");
    const timeline = page.getByRole("region", { name: "Timeline" });
    await sees("8 d in all", timeline);
    expect(await timeline.getByRole("listitem").allInnerTexts()).toEqual([
      expect.stringMatching(/^order\b.*running/s),
      expect.stringContaining("past their retention"),
      expect.stringMatching(/^approve\b.*suspended 8 d/s),
      expect.stringMatching(/^send\b.*backing off/s),
    ]);
    const widthOf = async (selector) => (await timeline.locator(selector).first().boundingBox()).width;
    expect(await widthOf("rect.phase-suspended")).toBeGreaterThan(0.99 * (await widthOf("svg")));
    expect(await widthOf("rect.phase-backing-off")).toBeGreaterThan(1);

    const runs = page.getByRole("region", { name: "Runs of the latest task" });
    await sees("No stamp.", runs);
    await sees("on post-room", runs);
    await sees("completed", runs);
    await runs.getByText("Stack and causes").click();
    await sees(`Caused by: Error: ${MARKUP}`, runs);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(width);

    await timeline.getByRole("link", { name: "approve" }).click();
    await sees("suspended", page.getByRole("region", { name: "Runs of this task" }));
  },
);
