import { describe, expect, it } from "vitest";
import { retryDelay } from "../../shared/tasks/attempts.rules.ts";
import { mergeOptions } from "../../shared/tasks/task.rules.ts";
import { judgeLapse } from "../../shared/workers/lease.rules.ts";

describe("the wait before a retry", () => {
  it.each([
    [undefined, 1, 0, 1000],
    [undefined, 3, 0, 4000],
    [undefined, 3, 1, 3200],
    [undefined, 5000, 0, 300_000],
    [{ initialDelay: 3_600_000 }, 2, 0, 3_600_000],
    [{ initialDelay: 0, factor: 100 }, 5000, 0, 0],
    [{ initialDelay: 10, factor: 3, maxDelay: 50 }, 3, 0, 50],
  ])("with %o, after attempt %i and jitter %d, is %i ms", (retry, attempt, jitter, delay) => {
    expect(retryDelay(retry, attempt, jitter)).toBe(delay);
  });
});

describe("a task's options", () => {
  it("win over its queue's defaults field by field, where they are given", () => {
    const defaults = { priority: 1, timeout: 5, retry: { maxAttempts: 9, factor: 3 } };
    expect(
      mergeOptions(defaults, { priority: undefined, timeout: 7, retry: { maxAttempts: 2, factor: undefined } }),
    ).toEqual({
      priority: 1,
      timeout: 7,
      retry: { maxAttempts: 2, factor: 3 },
    });
  });
});

describe("a lapsed lease", () => {
  it.each([
    ["is first noticed", undefined, 0, true, 1],
    ["was noticed a lease ago", { leaseUntil: 100, notices: 1 }, 0, true, "expire"],
    ["was noticed before an outage", { leaseUntil: 100, notices: 1 }, 60_000, true, 2],
    ["keeps being checked late", { leaseUntil: 100, notices: 3 }, 60_000, true, "expire"],
    ["follows an earlier one that was made good", { leaseUntil: 50, notices: 1 }, 0, true, 1],
    ["may be the census function's fault", { leaseUntil: 100, notices: 1 }, 0, false, undefined],
  ])("that %s", (_name, lapse, lateness, answering, expected) => {
    const worker = { leaseUntil: 100, watch: { dueAt: 1000, lapse } };
    const verdict = judgeLapse(worker, { now: 1000 + lateness, leaseMs: 30_000, answering });
    expect(verdict === "expire" ? verdict : verdict.lapse?.notices).toBe(expected);
  });
});
