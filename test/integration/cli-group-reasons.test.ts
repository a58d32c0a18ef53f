import { describe, expect, it } from "vitest";
import { surveyGroups, surveyGroupsOn } from "../../cli/explain/group-survey.ts";
import { lookAround } from "../../cli/explain/survey.ts";
import { Tracer } from "../../cli/explain/tracer.ts";
import { collect } from "../../cli/output/listing.ts";
import { told } from "../support/cli.ts";
import { simulate, type World } from "../support/world/index.ts";

const pair = { key: "tenant", concurrency: 2 };
const ordered = { key: "ledger", ordered: true };

/** A world with a worker on "cpu", and none on "gpu". */
function withWorker(body) {
  return simulate({}, async (world: World) => {
    const client = world.client();
    const activities = {
      quick: () => null,
      brief: () => world.sleep("5s"),
      slow: (_, ctx) => world.sleep("30m", ctx.signal),
      deaf: () => world.sleep("30m"),
      sleep: (_, ctx) => ctx.sleep("1h"),
      suspend: (_, ctx) => ctx.suspend(),
      fail: () => Promise.reject(new Error("No luck.")),
      toSuspend: (_, ctx) => ctx.continueWith({ activity: "suspend" }),
      forEver: (_, ctx) => ctx.continueWith({ activity: "forEver" }),
      toGpu: (_, ctx) => ctx.continueWith({ queue: "gpu", activity: "train" }),
    };
    await world.worker({ queues: ["cpu"], concurrency: 10, activities });
    const submit = (id, activity, fields) =>
      client.submit({ id, queue: activity === "train" ? "gpu" : "cpu", activity, ...fields });
    async function around() {
      await world.sleep("3s");
      return lookAround(client, {});
    }
    async function why(id) {
      const tracer = new Tracer(client, await around());
      return told(await tracer.explainTask(await client.task(id).describe()));
    }
    await body({ world, client, submit, around, why });
  });
}

it("a call in a full group is explained by its id and on its queue, though no listing shows it", () =>
  withWorker(async ({ world, client, submit, around, why }) => {
    const group = { key: "tenant", concurrency: 1 };
    const holder = await submit("holder", "slow", { group });
    let id: string;
    async function noteId(request, next) {
      const task = await next(request);
      id = task.id;
      return task;
    }
    const caller = world.client({ middleware: [noteId] });
    const answer = caller.call({ queue: "cpu", activity: "quick", group, timeout: "1m" });

    expect((await surveyGroupsOn(client, "cpu", await around())).map(told)).toMatchObject([
      { reason: "GROUP_AT_LIMIT", group: "tenant", text: expect.stringContaining("Calls wait there.") },
    ]);
    const urgent = await submit("task", "slow", { group, priority: 1 });
    expect(await why(id)).toMatchObject({
      reason: "GROUP_AT_LIMIT",
      text: expect.stringMatching(/"holder" holds the permit.*It is a call/),
    });
    await holder.cancel();
    expect(await answer).toBeNull();
    await urgent.cancel();
  }));

describe("a task in a full group", () => {
  it("is stuck where nobody serves the holders of the permits", () =>
    withWorker(async ({ submit, why }) => {
      for (const id of ["a", "b"]) await submit(id, "train", { group: pair });
      await submit("c", "quick", { group: pair });
      const finding = await why("c");
      expect(finding).toMatchObject({ level: "stuck", reason: "GROUP_AT_LIMIT", rootReason: "NO_LIVE_POLLERS" });
      expect(finding.text).toContain(
        '"a" and "b" hold permits. Both are parked on "gpu", where nobody serves "train".',
      );
      expect(finding.commands).toEqual([
        "npx taskberth work activities.mjs --queue gpu",
        "npx taskberth tasks cancel --queue gpu --activity train --state parked",
      ]);
    }));

  it("is only held while one holder runs, and keeps its rate in the command that raises the limit", () =>
    withWorker(async ({ submit, why }) => {
      const group = { ...pair, rateLimit: { perSecond: 50, burst: 5 } };
      await submit("a", "slow", { group });
      await submit("b", "train", { group });
      await submit("c", "quick", { group });
      const { level, text, commands } = await why("c");
      expect(level).toBe("held");
      expect(text).toMatch(/"a" has been running for .*"b" is parked on "gpu"/);
      expect(commands).toContain("npx taskberth group limit tenant --concurrency 4 --rate 50 --burst 5");
    }));

  it("is held where the holders' queue is paused", () =>
    withWorker(async ({ client, submit, why }) => {
      await client.queues.pause("cpu");
      for (const id of ["a", "b", "c"]) await submit(id, "quick", { group: pair });
      expect(await why("c")).toMatchObject({
        level: "held",
        rootReason: "QUEUE_PAUSED",
        commands: ["npx taskberth queue resume cpu"],
      });
    }));

  it("is told of a handler that ignores its abort", () =>
    withWorker(async ({ world, submit, why }) => {
      const group = { key: "tenant", concurrency: 1 };
      const deaf = await submit("a", "deaf", { group });
      await submit("b", "quick", { group });
      await world.sleep("1s");
      await deaf.cancel();
      expect(await why("b")).toMatchObject({
        level: "held",
        rootReason: "HANDLER_NOT_STOPPED",
        text: expect.stringContaining(
          '"a" holds the permit. It is no longer running. A handler that ignores its abort',
        ),
      });
    }));
});

describe("a task in a group that the control plane is late with", () => {
  const single = { key: "tenant", concurrency: 1 };
  const late = { level: "slow", reason: "DISPATCH_DELAYED", commands: ["npx taskberth doctor"] };

  /** Fails every write of the items whose keys begin with `prefix`, until the function that it returns is called. */
  const failWrites = (world: World, prefix: string) =>
    world.intercept(({ operation, subject }) =>
      /^(Put|Update|Delete)Item$/.test(operation) && subject.startsWith(prefix) ? "fail" : undefined,
    );

  it("blames no handler for the permit of a task that has completed", () =>
    withWorker(async ({ world, submit, why }) => {
      const first = await submit("a", "brief", { group: single });
      const second = await submit("b", "quick", { group: single });
      const mend = failWrites(world, "GR#");
      await first.result();
      const finding = await why("b");
      expect(finding).toMatchObject(late);
      expect(finding.text).toContain('"a" holds the permit. It is not running, and the control plane is late');
      mend();
      await second.result();
    }));

  it("blames no handler for the permit of a task that is still in the line", () =>
    withWorker(async ({ world, submit, why }) => {
      const first = await submit("a", "brief", { group: single });
      await submit("b", "quick", { group: single });
      const last = await submit("c", "quick", { group: single });
      const mend = failWrites(world, "T#default#b ");
      await first.result();
      expect(await why("b")).toMatchObject({ ...late, text: expect.stringContaining("It has a permit, and the") });
      expect(await why("c")).toMatchObject({
        ...late,
        text: expect.stringContaining('"b" holds the permit. It is not'),
      });
      mend();
      await last.result();
    }));

  it("tells a handler that goes on from a permit that is merely not freed", () =>
    withWorker(async ({ world, submit, why }) => {
      const deaf = await submit("a", "deaf", { group: pair });
      const brief = await submit("b", "brief", { group: pair });
      const waiting = await submit("c", "quick", { group: pair });
      await world.sleep("1s");
      await deaf.cancel();
      await world.sleep("1s");
      const mend = failWrites(world, "GR#");
      await brief.result();
      expect(await why("c")).toMatchObject({
        level: "held",
        reason: "GROUP_AT_LIMIT",
        text: expect.stringMatching(/"a" is no longer running\. A handler .*"b" is not running, and the control plane/),
      });
      mend();
      await waiting.result();
    }));
});

describe("a task in an ordered group", () => {
  it.each([
    ["sleep", "held", /turn of "first"\..* is due to run again in/, "tasks run-now first"],
    ["fail", "held", /turn of "first"\..* is due to be tried again.*No luck/, "tasks run-now first"],
    ["suspend", "held", /turn of "first"\..* is suspended/, "tasks resume first"],
    ["toSuspend", "held", /turn of "first", which was continued as "cont:.* is suspended/, "tasks resume cont:"],
    ["toGpu", "stuck", /"cont:.*" holds the permit\. It is parked on "gpu"/, "work activities.mjs --queue gpu"],
  ])("is told what the job before it does: %s", (activity, level, text, command) =>
    withWorker(async ({ submit, why }) => {
      await submit("first", activity, { group: ordered, retry: { initialDelay: "4m" } });
      await submit("second", "quick", { group: ordered });
      const finding = await why("second");
      expect(finding).toMatchObject({ level, reason: "GROUP_AT_LIMIT", text: expect.stringMatching(text) });
      expect(finding.commands[0]).toContain(`npx taskberth ${command}`);
    }),
  );
});

describe("a task in a group with a rate limit", () => {
  const group = { key: "tenant", concurrency: 5, rateLimit: { perSecond: 0.01 } };

  it("is told the rate, and how long the line will take", () =>
    withWorker(async ({ submit, why }) => {
      for (const id of ["a", "b", "c", "d"]) await submit(id, "quick", { group });
      expect(await why("d")).toMatchObject({
        level: "held",
        reason: "GROUP_RATE_LIMITED",
        text: expect.stringContaining("0.01/s, with a burst of 1. At that rate its waiting tasks take 5 minutes."),
        commands: ["npx taskberth group limit tenant --rate 0.02 --concurrency 5"],
      });
    }));

  it("is stuck where the next start is kept for a task that nobody serves", () =>
    withWorker(async ({ submit, why }) => {
      await submit("a", "train", { group });
      await submit("b", "quick", { group });
      expect(await why("b")).toMatchObject({
        level: "stuck",
        reason: "GROUP_RATE_LIMITED",
        text: expect.stringContaining('kept for "a". It is parked on "gpu"'),
      });
    }));
});

it("blames the rate limit, not the turn, where a long ordered job waits for its own next start", () =>
  withWorker(async ({ world, client, submit, why }) => {
    await submit("first", "forEver", { group: { ...ordered, rateLimit: { perSecond: 0.001, burst: 30 } } });
    await world.sleep("30s");
    const [step] = await collect(client.tasks.list({ group: ordered.key, state: "parked" }));
    expect(await why(step.id)).toMatchObject({ level: "held", reason: "GROUP_RATE_LIMITED" });
  }));

describe("a debounced task", () => {
  const debounce = { key: "doc", window: "1s" };

  it("waits for its window", () =>
    withWorker(async ({ submit, why }) => {
      await submit("a", "quick", { debounce: { key: "doc", window: "1m" } });
      expect(await why("a")).toMatchObject({
        level: "held",
        text: expect.stringMatching(/due to start in.*its debounce window/),
      });
    }));

  it.each([
    ["slow", "held", "RUNNING"],
    ["toGpu", "stuck", "NO_LIVE_POLLERS"],
  ])("waits for the task before it: %s", (activity, level, rootReason) =>
    withWorker(async ({ world, submit, why }) => {
      await submit("a", activity, { debounce });
      await world.sleep("3s");
      await submit("b", activity, { debounce });
      expect(await why("b")).toMatchObject({
        level,
        rootReason,
        text: expect.stringContaining('starts once "a" has ended'),
      });
    }),
  );
});

describe("a survey of groups", () => {
  it("gives a queue only the groups that hold its own tasks back", () =>
    withWorker(async ({ client, submit, around }) => {
      for (const id of ["a", "b"]) await submit(id, "train", { group: pair });
      await submit("c", "quick", { group: pair });
      const seen = await around();
      expect(await surveyGroupsOn(client, "cpu", seen)).toMatchObject([{ group: "tenant", queue: "cpu" }]);
      expect(await surveyGroupsOn(client, "gpu", seen)).toEqual([]);
    }));

  it("does not clear a queue on the strength of the start of a long line", () =>
    withWorker(async ({ client, submit, around }) => {
      await client.submitMany(Array(110).fill({ queue: "gpu", activity: "train", group: pair }));
      await submit("last", "quick", { group: pair });
      expect((await surveyGroupsOn(client, "cpu", await around())).map(told)).toMatchObject([
        { reason: "MORE_GROUPS", commands: ["npx taskberth tasks --queue cpu --state parked"] },
      ]);
    }));

  it("makes no more calls for 60 groups than for 30, and says that there are more", () =>
    withWorker(async ({ world, client, around }) => {
      async function surveyWithThirtyMore(prefix) {
        const groups = Array.from({ length: 30 }, (_, index) => ({ key: `${prefix}${index}`, concurrency: 1 }));
        await client.submitMany([...groups, ...groups].map((group) => ({ queue: "gpu", activity: "train", group })));
        const seen = await around();
        const invokes = () =>
          world.calls.filter(({ role, service }) => role === "operator" && service === "lambda").length;
        const before = invokes();
        const findings = await surveyGroups(client, seen);
        await surveyGroupsOn(client, "gpu", seen);
        return { calls: invokes() - before, last: findings.at(-1).headline };
      }
      const first = await surveyWithThirtyMore("a");
      expect(first).toEqual({ calls: 38, last: "At least 19 more groups have 19 tasks waiting." });
      expect(await surveyWithThirtyMore("b")).toEqual(first);
    }));
});
