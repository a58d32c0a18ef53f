import { describe, expect, it } from "vitest";
import { collect } from "../../cli/output/listing.ts";
import { runActivity } from "../../sdk/testing.ts";

describe("runActivity", () => {
  it("passes the input and the result through JSON", async () => {
    const result = await runActivity((input) => ({ kind: typeof input.at, at: new Date(0) }), { at: new Date(0) });
    expect(result).toEqual({ kind: "string", at: "1970-01-01T00:00:00.000Z" });
  });

  it.each([
    [(ctx) => ctx.sleep("30s", 2), { type: "slept", duration: 30_000, input: 2 }],
    [(ctx) => ctx.suspend({ key: "k", timeout: "1m" }), { type: "suspended", key: "k", timeout: 60_000 }],
    [
      (ctx) => ctx.continueWith({ activity: "b", input: 1 }),
      { type: "continued", request: { activity: "b", input: 1 } },
    ],
    [(ctx) => ctx.reject("no"), { type: "rejected", message: "no" }],
  ])("gives the outcome of %s", async (handler, outcome) => {
    expect(await runActivity((_, ctx) => handler(ctx))).toEqual(outcome);
  });

  it("throws what the handler throws", async () => {
    const error = new Error("boom");
    await expect(runActivity(() => Promise.reject(error))).rejects.toBe(error);
  });

  it.each([
    [(ctx) => void ctx.suspend(), /called ctx.suspend\(\) but did not return/],
    [(ctx) => Promise.reject(ctx.reject("no")), /called ctx.reject\(\) but did not return/],
    [(ctx) => ({ next: ctx.sleep(1) }), /called ctx.sleep\(\) but did not return/],
    [(ctx) => ctx.continueWith({ activty: "b" }), /the nearest is "activity"/],
    [() => new Uint8Array(100 * 2 ** 20 + 1), /result is 104857601 bytes/],
  ])("refuses %s as a worker would", async (handler, message) => {
    await expect(runActivity((_, ctx) => handler(ctx))).rejects.toThrow(message);
  });

  it("takes any part of the context, and shows progress", async () => {
    const reports = [];
    const handler = async (_, ctx) => {
      await ctx.progress(ctx.lastProgress + 1);
      return [ctx.attempt, ctx.signal.aborted, ctx.stopping.aborted];
    };
    const overrides = { attempt: 3, lastProgress: 1, signal: AbortSignal.abort(), progress: (n) => reports.push(n) };
    expect(await runActivity(handler, null, overrides)).toEqual([3, true, false]);
    expect(reports).toEqual([2]);
  });
});

it("gives a handler headers and tags, and shows its extension and its retry", async () => {
  const extensions = [];
  const handler = async (_input, ctx) => {
    await ctx.extend("1m");
    return ctx.retry({ after: ctx.headers.wait, error: new Error(JSON.stringify(ctx.tags)) });
  };
  const outcome = await runActivity(handler, null, { headers: { wait: "30s" }, extend: (ms) => extensions.push(ms) });
  expect(outcome).toMatchObject({ type: "retried", after: 30_000, message: "{}" });
  expect(extensions).toEqual([60_000]);
  await expect(runActivity((_input, ctx) => ctx.extend("soon"))).rejects.toThrow(/ctx\.extend: duration must be/);
  await expect(runActivity((_input, ctx) => void ctx.retry())).rejects.toThrow(/return ctx\.retry/);
});

describe("runActivity with a fork", () => {
  const fork = (children, options?) => runActivity((_input, ctx) => ctx.fork(children, options));

  it("gives the children and the join as they were when the handler forked", async () => {
    const handler = (_input, ctx) => {
      const input = { at: new Date(0) };
      const outcome = ctx.fork([{ activity: "a", input, timeout: "1m", node: null }], { join: { activity: "b" } });
      input.at = new Date(1);
      return outcome;
    };
    expect(await runActivity(handler)).toEqual({
      type: "forked",
      children: [{ activity: "a", input: { at: "1970-01-01T00:00:00.000Z" }, timeout: 60_000, node: null }],
      join: { activity: "b" },
    });
  });

  const good = { activity: "a" };
  it.each([
    ["a misspelt key", [good, { activty: "a" }], {}, /children\[1\]\.activty is not a known key/],
    ["a bad option", [good, good, { ...good, priority: 9 }], {}, /children\[2\]\.priority must be/],
    ["an input that is not JSON", [good, { ...good, input: 1n }], {}, /children\[1\]\.input is the BigInt/],
    [
      "too large an input",
      [{ ...good, input: new Uint8Array(100 * 2 ** 20 + 1) }],
      {},
      /children\[0\]\.input is 104857601 bytes/,
    ],
    ["too many children", Array(10_001).fill(good), {}, /children must be a list of 0 to 10000 entries/],
    ["too much in all", Array(17).fill({ ...good, input: "x".repeat(250_000) }), {}, /the limit is 4194304/],
    ["no list", good, {}, /children must be a list/],
    ["a bad join", [good], { join: {} }, /join\.activity must be text/],
    ["a misspelt option", [good], { concurency: 2 }, /the nearest is "concurrency"/],
  ])("refuses %s", async (_name, children, options, message) => {
    await expect(fork(children, options)).rejects.toThrow(message);
  });

  it("refuses a fork that is not returned", async () => {
    await expect(runActivity((_input, ctx) => void ctx.fork([]))).rejects.toThrow(/return ctx\.fork/);
  });

  it("gives a join its children, and fills in what the test leaves out", async () => {
    const join = (_input, ctx) => collect(ctx.children());
    const error = { code: "REJECTED", message: "no" };
    const children = [{ result: new Date(0) }, { error }, { id: "own", state: "cancelled" }];
    expect(await runActivity(join, undefined, { children })).toEqual([
      { index: 0, id: "test:0", state: "completed", result: "1970-01-01T00:00:00.000Z" },
      { index: 1, id: "test:1", state: "failed", error },
      { index: 2, id: "own", state: "cancelled" },
    ]);
    await expect(runActivity(join)).rejects.toThrow(/is not the join of a fork/);
  });
});

it("gives a handler the labels and units of the test, and none by default", async () => {
  const handler = (_input, ctx) => [ctx.labels, ctx.resources];
  const given = { labels: { vram: 24 }, resources: { gpu: [2, 3] } };
  expect(await runActivity(handler, null, given)).toEqual([{ vram: 24 }, { gpu: [2, 3] }]);
  expect(await runActivity(handler)).toEqual([{}, {}]);
});

it("gives a handler a root and a last attempt that fit the task and the attempt", async () => {
  const tell = (_, ctx) => [ctx.root, ctx.maxAttempts];
  expect(await runActivity(tell)).toEqual(["test", 3]);
  expect(await runActivity(tell, null, { taskId: "a", attempt: 5 })).toEqual(["a", 5]);
  expect(await runActivity(tell, null, { root: "job", maxAttempts: 1 })).toEqual(["job", 1]);
});
