import { describe, expect, it } from "vitest";
import {
  afterPredecessor,
  debounced,
  firstOfBurst,
  newClaim,
  withLaterCheck,
} from "../../shared/features/claims/claims.rules.ts";
import {
  canBeRemoved,
  emptyGroup,
  nextGroupCheck,
  obstacleIn,
  roomIn,
} from "../../shared/features/groups/group.rules.ts";

const NOW = 10_000_000;
const MINUTE = 60_000;

const group = (fields) => ({ ...emptyGroup({ namespace: "default", key: "g" }), ...fields });
const permits = (count: number, fields = {}) =>
  new Map(Array.from({ length: count }, (_, n) => [`p${n}`, { taskId: `t${n}`, grantedAt: NOW, ...fields }]));
const slow = { rateLimit: { perSecond: 0.1, burst: 2 } };
const spent = { fullAt: NOW + 20_000, perSecond: 0.1, spare: [] };

describe("a group", () => {
  it.each([
    ["below its cap", { submitted: { concurrency: 3 }, permits: permits(1) }, 2, undefined],
    ["at its cap", { submitted: { concurrency: 2 }, permits: permits(2) }, 0, "GROUP_AT_LIMIT"],

    ["above a lowered cap", { submitted: { concurrency: 1 }, permits: permits(3) }, 0, "GROUP_AT_LIMIT"],
    ["paused and full", { submitted: { concurrency: 1 }, permits: permits(1), paused: true }, 0, "GROUP_PAUSED"],
    ["overridden", { submitted: { concurrency: 1, ...slow }, override: { concurrency: 5 } }, 5, undefined],
    ["ordered and overridden", { submitted: { ordered: true }, override: { concurrency: 5 } }, 1, undefined],
    ["within its burst", { submitted: slow }, 2, undefined],
    [
      "waiting for its burst to start",
      { submitted: slow, permits: permits(2, { unstarted: true }) },
      0,
      "GROUP_RATE_LIMITED",
    ],
    ["out of start times", { submitted: slow, bucket: spent }, 0, "GROUP_RATE_LIMITED"],
    ["uncapped, with 999 running", { submitted: slow, permits: permits(999) }, 1, undefined],
    ["uncapped, with 1,000", { submitted: slow, permits: permits(1000) }, 0, "GROUP_AT_LIMIT"],
  ])("that is %s admits what its limits allow", (_name, fields, room, reason) => {
    expect(roomIn(group(fields), NOW)).toBe(room);
    expect(obstacleIn(group(fields), { id: "new" }, NOW)).toBe(reason);
  });

  it("that is ordered admits only the job whose turn it is", () => {
    const ordered = group({ submitted: { ordered: true }, turn: "a" });
    const tasks = [{ id: "a" }, { id: "cont:1", chain: { root: "a", link: 1 } }, { id: "b" }];
    expect(tasks.map((task) => obstacleIn(ordered, task, NOW))).toEqual([undefined, undefined, "GROUP_AT_LIMIT"]);
  });

  it.each([
    ["nothing", {}, true, undefined],
    ["a pause", { paused: true }, false, undefined],
    ["an override", { override: { concurrency: 1 } }, false, undefined],
    ["a new permit", { permits: permits(1) }, false, 1],
    ["a permit of ten minutes", { permits: permits(1, { grantedAt: NOW - 10 * MINUTE }) }, false, 5],
    ["a permit of an hour", { permits: permits(1, { grantedAt: NOW - 60 * MINUTE }) }, false, 8],
    ["a line of an hour", { openedAt: NOW - 60 * MINUTE }, false, 2],
    ["a line that has just closed", { closedAt: NOW - 1000 }, false, 1],
    ["a line that closed a minute ago", { closedAt: NOW - MINUTE }, true, undefined],
    ["a turn", { turn: "a" }, false, 1],
    ["a bucket that is refilling", { bucket: spent }, false, 1],
  ])("with %s is kept and checked only as needed", (_name, fields, removable, minutes) => {
    expect(canBeRemoved(group(fields), NOW)).toBe(removable);
    expect(nextGroupCheck(group(fields), NOW)).toBe(minutes && NOW + minutes * MINUTE);
  });
});

describe("a debounce key", () => {
  const ref = { namespace: "default", use: "debounce", key: "k" };
  const submit = (id: string) => ({
    id,
    input: id,
    options: {},
    debounce: { key: "k", window: 10_000, maxWait: 25_000 },
  });

  function waiting(after?: string) {
    const { runAt, ...task } = firstOfBurst(submit("first"), newClaim(ref, "first", { after }, NOW), NOW);
    return { ...task, createdAt: NOW, run: 0, status: { state: "delayed", until: runAt } };
  }

  it.each([
    [5000, { state: "delayed", until: NOW + 15_000 }],
    [20_000, { state: "delayed", until: NOW + 25_000 }],
    [30_000, { state: "ready" }],
  ])("puts its task off for a submit after %i ms, as far as maxWait", (elapsed, status) => {
    expect(debounced(waiting(), submit("later"), NOW + elapsed)).toMatchObject({ input: "later", status });
  });

  it("gives no input to a task that has run or ended", () => {
    expect(debounced({ ...waiting(), run: 1 }, submit("later"), NOW)).toBeUndefined();
    expect(debounced({ ...waiting(), status: { state: "cancelled", at: NOW } }, submit("later"), NOW)).toBeUndefined();
  });

  it("knows a repeat of the last 20 submits", () => {
    let task = waiting();
    for (let n = 0; n <= 20; n++) task = debounced(task, submit(`s${n}`), NOW);
    expect(debounced(task, submit("s1"), NOW)).toBeUndefined();
    expect(debounced(task, submit("s0"), NOW)).toMatchObject({ input: "s0" });
  });

  it("holds a task back past maxWait until the one before it has ended", () => {
    const task = debounced(waiting("earlier"), submit("later"), NOW + 30_000);
    expect(task.status.until).toBeGreaterThan(NOW + 24 * 60 * MINUTE);
    expect(afterPredecessor(task, NOW + 40_000).status).toMatchObject({ state: "ready" });
  });

  it("is checked after 20 minutes, and then at twice its age", () => {
    const claim = newClaim(ref, "first", {}, NOW);
    expect(claim.checkAt).toBe(NOW + 20 * MINUTE);
    expect(withLaterCheck(claim, NOW + 60 * MINUTE).checkAt).toBe(NOW + 120 * MINUTE);
  });
});
