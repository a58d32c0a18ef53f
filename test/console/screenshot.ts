// Takes docs/console.png from a real run: `npx tsx test/console/screenshot.ts [FOLDER]`.
// With a folder, it also saves every page there as WIDTH-PAGE.png, at desktop width in light and at phone width in dark.
import { once } from "node:events";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { startConsole } from "../../cli/console/server.ts";
import { startLocal } from "../../infra/local/index.ts";
import { Client, Worker } from "../../sdk/index.ts";
import { launchChromium } from "./browser.ts";

const [gallery] = process.argv.slice(2);
const SECONDS = 90;
const SCREENS = [
  { width: 1280, height: 1100, colorScheme: "light" },
  { width: 390, height: 1700, colorScheme: "dark" },
] as const;
const PAGES = {
  overview: "",
  queue: "?queue=render",
  tasks: "tasks",
  task: "task?id=welcome-1042",
  job: "task?id=album-88",
  chain: "task?id=order-17",
  suspended: "task?id=invoice-9",
  workers: "workers",
  groups: "groups",
  group: "group?name=tenant-7",
  schedules: "schedules",
  schedule: "schedule?name=digest",
  sequences: "sequences",
  sequence: "sequence?name=entries",
  events: "events",
};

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
const server = await startConsole(client, { target: {}, port: 0 });
const browser = await launchChromium();

async function saveScreens(pages: Record<string, string>): Promise<void> {
  if (!gallery) return;
  for (const { width, height, colorScheme } of SCREENS) {
    for (const [name, address] of Object.entries(pages)) {
      const page = await browser.newPage({ viewport: { width, height }, colorScheme });
      await page.goto(`${server.url}/#/${address}`);
      await page.getByRole("navigation").waitFor();
      await page.getByText(/^(Reading…|Still reading)/).waitFor({ state: "detached" });
      await page.screenshot({ path: join(gallery, `${width}-${name}.png`) });
      await page.close();
    }
  }
}

async function until(condition: () => Promise<boolean>): Promise<void> {
  while (!(await condition())) await setTimeout(100);
}

await saveScreens({ empty: "" });

const fleet: Worker[] = [];
async function startWorker(options: Partial<ConstructorParameters<typeof Worker>[0]>): Promise<void> {
  const worker = new Worker({ endpoint, logger: false, ...options });
  fleet.push(worker);
  await worker.start();
}

const takes = (ms: number) => () => setTimeout(ms * (0.5 + Math.random()));
const bounce = () => Promise.reject(new Error("550 mailbox unavailable"));
const draft = (_, ctx) => ctx.continueWith({ activity: "bounce" });
const approve = (_, ctx) => ctx.suspend({ key: "finance", timeout: "3d" });
const split = (children, ctx) => ctx.fork(children, { join: { activity: "crop" } });
const post = (_, ctx) => (ctx.index === 380 ? ctx.reject("The entry does not balance.") : takes(700)());
for (const node of ["gpu-1", "gpu-2", "gpu-3"]) {
  await startWorker({
    node,
    queues: ["render"],
    concurrency: 4,
    labels: { zone: "eu-1", vram: 24 },
    resources: { gpu: 2 },
    activities: { Resize: takes(900), crop: takes(1500), split, thumbnail: takes(50) },
  });
}
await startWorker({
  queues: ["email", "webhooks", "ledger"],
  concurrency: 16,
  activities: { send: takes(1200), post, bounce, draft, approve, export: (_, ctx) => once(ctx.signal, "abort") },
});
await client.schedules.trigger("digest");

const page = await browser.newPage({ viewport: { width: 1280, height: 830 }, deviceScaleFactor: 1.5 });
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

await page.close();

/** Gives a broken worker tasks that others then complete, which sets it aside. */
async function quarantineWorker(): Promise<void> {
  const activities = { encode: () => Promise.reject(new Error("device lost")) };
  await startWorker({ node: "gpu-7", queues: ["render"], labels: { zone: "eu-2", vram: 16 }, activities });
  const retry = { initialDelay: "1h", maxDelay: "1h" };
  const submitted = await client.submitMany(Array(6).fill({ queue: "render", activity: "encode", retry }));
  for (const { task } of submitted) await until(async () => (await task.describe()).state === "delayed");
  await startWorker({ node: "gpu-8", queues: ["render"], activities: { encode: takes(50) } });
  for (const { task } of submitted) await task.runNow();
  await until(async () => (await client.queues.describe("render")).workers.some(({ quarantined }) => quarantined));
}

/** The troubles that the other pages show, which would crowd the overview's picture. */
async function addTroubles(): Promise<void> {
  const welcome = { queue: "email", activity: "bounce", input: { template: "welcome" }, tags: { customer: "1042" } };
  await client.submit({ ...welcome, id: "welcome-1042", retry: { maxAttempts: 3, initialDelay: "100ms" } });
  const cover = { activity: "split", input: [{ activity: "crop", needs: { gpu: 1 } }, { activity: "resize" }] };
  const photos = some(40, "render", "thumbnail");
  await client.submit({ id: "album-88", queue: "render", activity: "split", input: [cover, ...photos] });
  for (const key of ["tenant-7", "tenant-12", "tenant-31"]) {
    await client.submitMany(Array(5).fill({ queue: "webhooks", activity: "export", group: { key, concurrency: 2 } }));
  }
  await client.sequences.create({ name: "entries", queue: "ledger", activity: "post", startAfter: 376 });
  await client.sequences.advance("entries", 400);
  await client.submit({ ...welcome, retry: { initialDelay: "1h", maxDelay: "1h" } });
  await client.submit({ id: "order-17", queue: "email", activity: "draft", retry: { maxAttempts: 1 } });
  await client.submit({ id: "invoice-9", queue: "ledger", activity: "approve", input: "Two chairs\nOne table" });
  await quarantineWorker();
  await until(async () => (await client.sequences.describe("entries")).blocked.length > 0);
  await client.sequences.stop("entries");
}

if (gallery) await addTroubles();
await saveScreens(PAGES);

await browser.close();
await Promise.all([server.stop(), client.close(), ...fleet.map((worker) => worker.stop({ grace: 0 }))]);
await stop();
