// Takes docs/console.png from a real run: `npx tsx test/console/screenshot.ts [FOLDER]`.
// With a folder, it also saves every page there, at desktop width in light and at phone width in dark.
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { startConsole } from "../../cli/console/server.ts";
import { startLocal } from "../../infra/local/index.ts";
import { Client, Worker } from "../../sdk/index.ts";
import { launchChromium } from "./browser.ts";

const [gallery] = process.argv.slice(2);
const SECONDS = 90;

const { endpoint, stop } = await startLocal({
  config: {
    queues: [
      { name: "render" },
      { name: "email" },
      { name: "ledger" },
      { name: "webhooks", rateLimit: { perSecond: 20 } },
    ],
    schedules: [{ name: "digest", cron: "30 7 * * 1-5", timeZone: "Europe/Riga", queue: "email", activity: "send" }],
  },
});
const client = new Client({ endpoint });
const takes = (ms: number) => () => setTimeout(ms * (0.5 + Math.random()));
const bounce = () => Promise.reject(new Error("550 mailbox unavailable"));
const fleet = [
  ...["gpu-1", "gpu-2", "gpu-3"].map((node) => ({
    node,
    queues: ["render"],
    concurrency: 4,
    activities: { Resize: takes(900), crop: takes(1500) },
  })),
  {
    queues: ["email", "webhooks", "ledger"],
    concurrency: 16,
    activities: { send: takes(1200), post: takes(700), bounce },
  },
].map((options) => new Worker({ endpoint, logger: false, ...options }));
await Promise.all(fleet.map((worker) => worker.start()));
await client.submit({ id: "welcome-1042", queue: "email", activity: "bounce", input: { template: "welcome" } });
await client.schedules.trigger("digest");
await client.sequences.create({ name: "entries", queue: "ledger", activity: "post" });
await client.sequences.advance("entries", 400);

const server = await startConsole(client, { target: {}, port: 0 });
const browser = await launchChromium();
const page = await browser.newPage({ viewport: { width: 1280, height: 990 }, deviceScaleFactor: 1.5 });
await page.goto(server.url);

const some = (count: number, queue: string, activity: string) =>
  Array.from({ length: Math.round(count) }, () => ({ queue, activity }));
for (let second = 0; second < SECONDS; second++) {
  const wave = 1 + Math.sin(second / 7);
  const requests = [
    ...some(3 + 2 * wave, "email", "send"),
    ...some(3, "render", "crop"),
    ...some(second > 15 ? 1.5 * wave : 0, "render", "resize"),
  ];
  await Promise.all([client.submitMany(requests), setTimeout(1000)]);
}
await page.screenshot({ path: "docs/console.png" });

const PAGES = [
  ...["", "?queue=render", "tasks", "task?id=welcome-1042", "workers", "events"],
  ...["schedules", "schedule?name=digest", "sequences", "sequence?name=entries"],
];
const SCREENS = [
  { width: 1280, colorScheme: "light" },
  { width: 390, colorScheme: "dark" },
] as const;
for (const { width, colorScheme } of gallery ? SCREENS : []) {
  await page.emulateMedia({ colorScheme });
  await page.setViewportSize({ width, height: width < 800 ? 1700 : 900 });
  for (const path of PAGES) {
    await page.goto(`${server.url}/#/${path}`);
    await setTimeout(1500);
    await page.screenshot({ path: join(gallery, `${width}-${/\w+/.exec(path) ?? "overview"}.png`), scale: "css" });
  }
}

await browser.close();
await Promise.all([server.stop(), client.close(), ...fleet.map((worker) => worker.stop({ grace: 0 }))]);
await stop();
