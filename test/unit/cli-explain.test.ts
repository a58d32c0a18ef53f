import { describe, expect, it } from "vitest";
import { commandWriter } from "../../cli/explain/finding.ts";
import { explainDeployment, reportQueue } from "../../cli/explain/survey.ts";
import { explainFailures, explainTask } from "../../cli/explain/task.ts";
import { MINUTE } from "../../shared/protocol/limits.ts";

const now = Date.parse("2027-01-04T09:00:00Z");
const ago = (ms) => new Date(now - ms).toISOString();
const around = { now, workers: [], command: commandWriter({}) };

const worker = (changes = {}) => ({
  id: "w1",
  node: null,
  queues: ["render"],
  activities: ["resize"],
  concurrency: 4,
  status: "active",
  ...changes,
});

function queueWith({ reason, node = null, lastSeenMs = null, ...changes }) {
  const census = { workersInPool: 0, compatibleWorkers: 0, lastCompatiblePollerAgeMs: lastSeenMs };
  return {
    name: "render",
    paused: false,
    workers: [],
    backlog: { size: 600, estimated: false },
    rates: { added: 0, dispatched: 0 },
    unserved: [{ activity: "resize", node, reason, waiting: 600, census, oldestWaitMs: 14 * MINUTE }],
    ...changes,
  };
}

const told = ({ level, headline, facts, remedies }) => ({
  level,
  text: [headline, ...facts].join(" "),
  commands: remedies.map(({ command }) => command),
});
const explain = (queue, workers = []) => told(reportQueue(queueWith(queue), { ...around, workers }).findings[0]);

describe("the explanation of a backlog", () => {
  it("says who polls, what they offer instead, and when the last fit worker was seen", () => {
    const workers = Array(3).fill(worker({ activities: ["crop", "Resize"] }));
    expect(explain({ reason: "POLLERS_INCOMPATIBLE", workers, lastSeenMs: 12 * MINUTE })).toEqual({
      level: "stuck",
      text:
        '600 "resize" tasks wait on "render", the oldest for 14 minutes. ' +
        '3 workers poll "render", but none offers "resize". They offer "Resize" and "crop". ' +
        '"resize" and "Resize" differ only in case, and names must match exactly: one may be a typo. ' +
        "The last worker that could run them was seen 12 minutes ago.",
      commands: [
        "npx taskberth work activities.mjs --queue render",
        "npx taskberth tasks cancel --queue render --activity resize --state parked",
      ],
    });
  });

  it("suspects no typo in an unlike name or a numbered node", () => {
    const reason = "POLLERS_INCOMPATIBLE";
    expect(explain({ reason, workers: [worker({ activities: ["encode"] })] }).text).not.toContain("typo");
    const { text, commands } = explain({ reason, node: "gpu-1", workers: [worker({ node: "gpu-2" })] });
    expect(text).toContain('1 worker offers "resize", but it is not on "gpu-1". It is on "gpu-2". No worker');
    expect(commands).toEqual([expect.stringContaining("--node gpu-1"), expect.stringContaining("--node gpu-1")]);
  });

  it("finds workers that poll a queue of nearly that name", () => {
    const { text } = explain({ reason: "NO_LIVE_POLLERS" }, [worker({ queues: ["renders"] })]);
    expect(text).toContain('1 worker offers "resize", but on "renders". "render" and "renders" are nearly the same');
  });

  it("offers first to lift the cordon on a fit worker", () => {
    const workers = [worker({ status: "cordoned" }), worker({ id: "w2", status: "cordoned", activities: ["crop"] })];
    const { text, commands } = explain({ reason: "NO_LIVE_POLLERS", workers });
    expect(text).toContain("1 worker could run them, but is cordoned.");
    expect(commands[0]).toBe("npx taskberth workers uncordon w1");
  });

  it("names the workers that do not pick up", () => {
    const { text, commands } = explain({ reason: "POLLERS_UNREACHABLE", workers: [worker({ status: "unreachable" })] });
    expect(text).toMatch(/does not pick up deliveries: "w1".*sqs:ReceiveMessage/);
    expect(commands[0]).toBe("npx taskberth doctor --role worker");
  });

  it.each([
    [{ added: 1, dispatched: 3 }, "clears in 5 minutes"],
    [{ added: 0, dispatched: 0.2 }, "start at 0.2/s."],
    [{ added: 3, dispatched: 0 }, "No task has started"],
    [{ added: 3, dispatched: 3 }, "is not shrinking"],
  ])("says whether full workers are catching up", (rates, outlook) => {
    const { level, text } = explain({ reason: "POLLERS_AT_CAPACITY", workers: [worker(), worker()], rates });
    expect(level).toBe("slow");
    expect(text).toContain("8 slots in all");
    expect(text).toContain(outlook);
  });

  it("does not take a burst within the last minute for a backlog that is not shrinking", () => {
    const burst = { rates: { added: 4, dispatched: 2 }, backlog: { size: 10, oldestAgeMs: 30_000 } };
    const { text } = explain({ reason: "POLLERS_AT_CAPACITY", workers: [worker()], ...burst });
    expect(text).toMatch(/Averaged over the last minute.*if no more arrive, the backlog clears in 5 seconds\.$/);
  });

  it.each([
    [[], "stuck"],
    [[worker({ id: "w2", status: "cordoned" })], "stuck"],
    [[worker({ id: "w2" })], "slow"],
  ])("reports a dead worker though nothing is parked", (others, level) => {
    const workers = [worker({ status: "silent", lastSeenAt: ago(2 * MINUTE) }), ...others];
    expect(explain({ unserved: [], workers })).toMatchObject({
      level,
      text: expect.stringContaining('heartbeat of "w1" came 2 minutes ago'),
    });
  });

  it("says where a rate limit comes from, and how long the backlog will take", () => {
    const limited = (rateLimit) => explain({ reason: "RATE_LIMITED", rateLimit });
    expect(limited({ perSecond: 0.5, burst: 1, source: "config" }).text).toMatch(
      /configuration .* 0\.5\/s.* 20 minutes/,
    );
    const { text, commands } = limited({ perSecond: 0, burst: 1, source: "override" });
    expect(text).toMatch(/override .* nothing starts\.$/);
    expect(commands[0]).toBe("npx taskberth queue limit --clear render");
  });

  it("says that a permit with no slot comes back, and says so of no other", () => {
    const withRunning = (running) => explain({ reason: "QUEUE_AT_LIMIT", concurrency: 3, running }).text;
    expect(withRunning(1)).toMatch(/hold 1 slot\..* 2 permits have no slot\..* within about 3 minutes/);
    expect(withRunning(3)).not.toContain("no slot");
  });

  it("does not pass an estimate off as a count", () => {
    const queue = queueWith({ reason: "NO_LIVE_POLLERS", backlog: { size: 13_440, estimated: true } });
    queue.unserved[0].waiting = 13_440;
    expect(reportQueue(queue, around).findings[0].headline).toMatch(/^About 13,000 "resize" tasks/);
  });

  it("still says something of a reason from a later release", () => {
    expect(explain({ reason: "SOMETHING_NEW" }).text).toContain("The pool has 0 workers");
  });
});

describe("the explanation of a task", () => {
  const task = {
    id: "t1",
    queue: "render",
    activity: "resize",
    options: {},
    run: 1,
    attempt: 1,
    attempts: [],
    createdAt: ago(0),
  };
  const error = { code: "TIMED_OUT", message: "Too slow.\nSecond line." };

  it.each([
    [{ state: "parked", parkedAt: ago(3 * MINUTE) }, /waited for 3 minutes.* one of 600/, "tasks cancel t1"],
    [
      { state: "delayed", nextRunAt: ago(-5 * MINUTE), error },
      /tried again in 5 minutes.*Too slow\.$/,
      "tasks cancel t1",
    ],
    [{ state: "suspended", suspendedOn: "finance" }, /the key "finance"/, "tasks resume t1 --key finance"],
    [{ state: "completed", finishedAt: ago(2 * MINUTE) }, /completed 2 minutes ago/, "tasks result t1"],
    [{ state: "failed", error }, /failed\. Too slow/, "tasks retry t1"],
    [{ state: "failed", error, sequence: "ledger", index: 7 }, /failed/, "sequence retry ledger 7"],
  ])("covers %o", (changes, words, command) => {
    const { text, commands } = told(
      explainTask({ ...task, ...changes }, queueWith({ reason: "NO_LIVE_POLLERS" }), around),
    );
    expect(text).toMatch(words);
    expect(commands).toContain(`npx taskberth ${command}`);
  });

  it("groups failures by queue, activity and code, with the latest as the example", () => {
    const failed = [
      { ...task, id: "old", error, finishedAt: ago(9 * MINUTE) },
      { ...task, id: "new", error, finishedAt: ago(2 * MINUTE) },
      { ...task, error: { code: "REJECTED", message: "No." } },
    ];
    const findings = explainFailures(failed, true, around).map(told);
    expect(findings).toHaveLength(2);
    expect(findings[0].text).toBe(
      'At least 2 "resize" tasks failed on "render". "new" failed 2 minutes ago: Too slow.',
    );
    expect(findings[0].commands[1]).toBe(
      "npx taskberth tasks retry --queue render --activity resize --error-code TIMED_OUT",
    );
  });
});

it("reports a sweep that has stopped, and not one that is merely between runs", () => {
  const reasons = (lastSweepAt) =>
    explainDeployment({ accepting: true, lastSweepAt }, around).map(({ reason }) => reason);
  expect(reasons(ago(2 * MINUTE))).toEqual([]);
  expect(reasons(ago(6 * MINUTE))).toEqual(["SWEEP_STOPPED"]);
});
