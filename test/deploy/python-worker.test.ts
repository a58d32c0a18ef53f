import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect, it, onTestFinished } from "vitest";
import { deployLocally, until } from "../support/local.ts";
import { offline } from "./programs.ts";

it("a boto3 worker written from the protocol completes and fails tasks, keeps its lease, and hands back at a stop", async () => {
  const local = await deployLocally({ config: { workerLease: "2s" } });
  const client = local.client();
  const submit = (activity: string, input: unknown) =>
    client.submit({ queue: "python", activity, input, retry: { maxAttempts: 1 } });
  const parked = await submit("shout", "tête 🎬");

  const child = spawn(process.env.TASKBERTH_PYTHON ?? "python3", ["test/fixtures/release-1-worker.py", "python"], {
    env: { ...offline(), TASKBERTH_ENDPOINT: local.endpoint },
    stdio: "inherit",
  });
  const exited = once(child, "exit");
  onTestFinished(() => void child.kill("SIGKILL"));

  expect(await parked.result({ timeout: "1m" })).toBe("TÊTE 🎬");
  expect(await client.call({ queue: "python", activity: "shout", input: "now" })).toBe("NOW");
  await expect((await submit("shout", 7)).result()).rejects.toMatchObject({
    code: "ACTIVITY_FAILED",
    details: { name: "AttributeError" },
  });

  const slow = await submit("wait", 7);
  await slow.result({ timeout: "1m" });
  expect(await slow.describe()).toMatchObject({ run: 1, workerLosses: 0 });

  const interrupted = await submit("wait", 3600);
  await until(async () => (await interrupted.describe()).state === "running");
  child.kill("SIGTERM");
  expect(await exited).toEqual([0, null]);
  expect(await interrupted.describe()).toMatchObject({ state: "parked", attempt: 1, workerLosses: 0 });
});
