import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { startLocal } from "../../../infra/local/index.ts";
import { Client } from "../../../sdk/index.ts";
import { DAY, HOUR, MINUTE } from "../../../shared/protocol/limits.ts";
import { deployLocally, until } from "../../support/local.ts";
import { launch } from "../../support/processes.ts";
import { scratchFolder } from "./bare-runtime.ts";

const troubles = ({ logs }) => logs.filter(({ level }) => level === "WARN" || level === "ERROR");

async function open(options) {
  const local = await startLocal(options);
  const client = new Client({ endpoint: local.endpoint });
  onTestFinished(() => client.close().then(local.stop));
  return { local, client };
}

it("makes delays, backoffs, sleeps and schedules fall due, each in its turn and none early", async () => {
  const local = await deployLocally();
  const runs = [];
  const activities = {
    note: (name) => void runs.push(name),
    flaky(_, ctx) {
      runs.push(`attempt ${ctx.attempt}`);
      if (ctx.attempt < 3) throw new Error("Not yet.");
    },
    nap: (_, ctx) => (ctx.run === 1 ? ctx.sleep("2d") : void runs.push("woke")),
  };
  await local.worker({ queues: ["q"], activities });
  const client = local.client();
  await client.submit({ queue: "q", activity: "flaky", retry: { initialDelay: "10m", maxDelay: "1h" } });
  await client.submit({ queue: "q", activity: "nap" });
  await client.submit({ queue: "q", activity: "note", input: "5m", delay: "5m" });
  await client.submit({ queue: "q", activity: "note", input: "1d", delay: "1d" });
  await until(() => runs.length === 1);

  await local.advance(HOUR);
  await until(() => runs.length >= 4);
  expect(runs.splice(0)).toEqual(["attempt 1", "5m", "attempt 2", "attempt 3"]);
  const now = await local.advance(2 * DAY);
  await until(() => runs.length >= 2);
  expect(runs.splice(0)).toEqual(["1d", "woke"]);

  const cron = `${new Date(now + 30 * MINUTE).getUTCMinutes()} * * * *`;
  await client.schedules.put({ name: "s", cron, queue: "q", activity: "note", input: "hourly" });
  await local.advance(3 * HOUR);
  await until(() => runs.length >= 3);
  expect(runs).toEqual(["hourly", "hourly", "hourly"]);
  expect(troubles(local)).toEqual([]);
});

it("expires no live worker, and times out no running attempt", async () => {
  const local = await deployLocally({ config: { workerLease: "3s" } });
  let finish;
  const hold = () => new Promise((resolve) => (finish = resolve));
  const worker = await local.worker({ queues: ["q"], activities: { hold } });
  const { id } = worker;
  const task = await local.client().submit({ queue: "q", activity: "hold", timeout: "5m", progressTimeout: "2m" });
  await until(() => finish);

  await Promise.all([local.advance(DAY), local.advance(DAY)]);
  let heartbeats = 0;
  worker.on("heartbeat", () => heartbeats++);
  await until(() => heartbeats >= 2);
  finish("done");
  expect(await task.result()).toBe("done");
  expect(await task.describe()).toMatchObject({ attempt: 1, run: 1 });
  expect(worker.id).toBe(id);
  expect(troubles(local)).toEqual([]);
});

it("leaves a worker in another process serving, under a rate limit too, and expires it once it is dead", async () => {
  const queues = [{ name: "q", rateLimit: { perSecond: 5, burst: 1 } }];
  const local = await deployLocally({ config: { workerLease: "3s", queues } });
  const settings = { endpoint: local.endpoint, queues: ["q"], concurrency: 2, runsFile: join(scratchFolder(), "runs") };
  const worker = launch(new URL("../../support/worker-process.ts", import.meta.url), settings);
  onTestFinished(() => worker.kill());
  await worker.ready;
  await local.advance(7 * DAY);

  const job = { queue: "q", activity: "job", input: { takesMs: 0 } };
  const answers = await local.client().submitMany([job, job, job]);
  await Promise.all(answers.map(({ task }) => task.result()));
  await local.client().call({ ...job, timeout: "1m" });
  expect(local.events("WorkerExpired")).toEqual([]);

  await worker.kill();
  await local.advance(MINUTE);
  await until(() => local.events("WorkerExpired").length === 1);
});

it("reopens a data folder at the time that it was advanced to", async () => {
  const dataDir = scratchFolder();
  const first = await open({ dataDir });
  const { id } = await first.client.submit({ queue: "q", activity: "a", delay: "36h" });
  const reached = await first.local.advance("1d");
  expect(Math.round((reached.getTime() - Date.now()) / HOUR)).toBe(24);
  await expect(first.local.advance("soon")).rejects.toMatchObject({ code: "INVALID_REQUEST" });
  await expect(first.local.advance(-1)).rejects.toMatchObject({ code: "INVALID_REQUEST" });
  await first.local.stop();
  await expect(first.local.advance("1d")).rejects.toMatchObject({ code: "INVALID_STATE" });

  const { local, client } = await open({ dataDir });
  await local.advance("11h");
  expect((await client.task(id).describe()).state).toBe("delayed");
  await local.advance("1h");
  await until(async () => (await client.task(id).describe()).state === "parked");
});
