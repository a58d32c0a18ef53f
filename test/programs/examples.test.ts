import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, it } from "vitest";

/** Fails unless the example exits by itself, with status 0. */
async function linesOf(example) {
  const command = ["--import", "tsx", `examples/${example}.ts`];
  const { stdout } = await promisify(execFile)(process.execPath, command, { timeout: 100_000 });
  return stdout.trimEnd().split("\n");
}

it("the schedule example shows the next times and a run by hand", async () => {
  expect(await linesOf("schedule")).toEqual([
    expect.stringMatching(/^next:( [\d-]+T(23|00):30:00\.000Z){5}$/),
    expect.stringMatching(/^triggered: \{"team":"billing","upTo":"20.+Z"\}$/),
  ]);
});

it("the sequence example stops at the bad entry, and goes on after a skip", async () => {
  expect(await linesOf("sequence")).toEqual([
    "head 6, checkpoint 3, blocked at 4",
    "head 6, checkpoint 6, blocked at nothing",
  ]);
});

it("the intake example runs one message and finds the other set aside", async () => {
  expect(await linesOf("intake")).toEqual([
    "ran: welcome-42",
    expect.stringMatching(/^set aside 1: .*activity.*missing/),
  ]);
});

it("the webhook example waits as long as it is asked to, for up to three days", async () => {
  expect(await linesOf("webhook")).toEqual([
    "recovers: completed at attempt 3, after 20 hours",
    "stays-down: failed at attempt 8, after 70 hours",
  ]);
});

it("the tenants example caps each tenant, keeps an order, and merges repeated submits", async () => {
  expect(await linesOf("tenants")).toEqual([
    "acme: 2 may run, 3 wait",
    "globex: 1 may run, 4 wait",
    "second invoice: created false, same task true",
    "exported 10 pages",
    "posted: open",
    "posted: deposit",
    "posted: close",
    "indexed revision 3",
  ]);
});

it("the media example forks and joins, and after a failure transcodes only what is missing", async () => {
  expect(await linesOf("media")).toEqual([
    "waiting: 0 of 5 segments are done",
    "CHILD_FAILED: child 4: The segment at 40 s is damaged.",
    "launch.mp4 from 0.ts 10.ts 20.ts 30.ts 40.ts",
    "segments transcoded in all: 5",
  ]);
});

it("the approval example does each step once, and releases the venue however it ends badly", async () => {
  expect(await linesOf("approval")).toEqual([
    "approved: booked for 900 on day 6",
    "ignored: released on day 7, as it failed: Nobody answered in a week.",
    "declined: released on day 2, as it failed: The price was declined.",
    expect.stringMatching(/^withdrawn: released on day 3, as it was cancelled: /),
    "reserved 4 times, asked for a price 8 times; still held: approved",
    "jobs ended: approved TaskCompleted, ignored TaskFailed, declined TaskFailed, withdrawn TaskCancelled",
  ]);
});

it("the stream example relays every token once, across a broken connection", async () => {
  expect(await linesOf("stream")).toEqual([
    "before the break: Each word comes",
    "completed: Each word comes once, and in order.",
  ]);
});
