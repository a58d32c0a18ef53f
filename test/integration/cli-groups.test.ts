import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { commandLine } from "../support/cli.ts";
import { type Deployment, startDeployment, until } from "../support/local.ts";

let local: Deployment;
beforeAll(async () => {
  local = await startDeployment();
});
afterAll(() => local.stop());

/** Runs command lines in a namespace of the test's own. */
function inNamespace(namespace) {
  const taskberth = commandLine(local.endpoint);
  return (line, setting?) => taskberth(`${line} --namespace ${namespace}`, setting);
}

describe("group", () => {
  it("describes, lists, overrides and clears", async () => {
    const taskberth = inNamespace("limits");
    const flags = "--group t7 --group-concurrency 1 --group-rate 50 --group-burst 5";
    for (const id of ["a", "b", "c"]) await taskberth(`submit gpu train --id ${id} ${flags}`);
    const submitted = { concurrency: 1, rateLimit: { perSecond: 50, burst: 5 }, overridden: false };
    expect((await taskberth("group describe t7 --json")).json).toMatchObject({
      ...submitted,
      holders: ["a"],
      waiting: 2,
    });
    expect((await taskberth("group describe t7")).stdout).toMatch(/held by "a".*STUCK +GROUP_AT_LIMIT/s);
    await until(async () => /t7 +active +2 .*1 at once, 50\/s/.test((await taskberth("groups")).stdout));
    expect((await taskberth("tasks describe b")).stdout).toMatch(/a permit of the group "t7".*group t7 \(1 at once/s);

    expect(await taskberth("group limit t7 --concurrency 2")).toMatchObject({
      stdout: 'The limits of "t7": 2 at once, by an override.\n',
      stderr: expect.stringContaining("no longer holds: 50/s with a burst of 5"),
    });
    expect((await taskberth("group limit t7 --clear --json")).json).toEqual({ key: "t7", ...submitted });
  });

  it("pauses, is found by every form of why, and resumes with the command that why gives", async () => {
    const taskberth = inNamespace("pauses");
    await local.worker({ namespace: "pauses", queues: ["mail"], activities: { send: () => "sent" } });
    expect((await taskberth("group pause t7")).stderr).toContain("no task runs or waits");
    await taskberth("submit mail send --id letter --group t7 --group-ordered");
    await until(async () => (await taskberth("group list --json")).json.length > 0);

    for (const line of ["why", "why mail", "why letter"]) {
      const { json } = await taskberth(`${line} --json`);
      expect(json).toMatchObject({ reason: "GROUP_PAUSED", findings: [{ level: "held", group: "t7" }] });
      expect(json.summary).not.toMatch(/Nothing is waiting( on| for a worker, on)/);
    }
    expect((await taskberth("status")).stdout).toMatch(/Waiting in groups +1 task/);
    for (const line of ["status", "queue list"]) {
      expect((await taskberth(line)).stdout).toMatch(/WAITING +IN GROUPS.*\nmail +GROUP_PAUSED +0 +1 /s);
    }
    expect((await taskberth("queue describe mail")).stdout).toContain("GROUP_PAUSED");

    const [{ remedies }] = (await taskberth("why letter --json")).json.findings;
    await commandLine(local.endpoint)(remedies[0].command.split(" ").slice(2));
    expect((await taskberth("tasks result letter")).stdout).toBe('"sent"\n');
  });

  it("lists, cancels and retries the tasks of one group", async () => {
    const taskberth = inNamespace("filters");
    await local.worker({ namespace: "filters", queues: ["q"], activities: { bad: (_, ctx) => ctx.reject("No.") } });
    for (const key of ["x", "y"]) {
      await taskberth(`submit q bad --id ${key}0 --group ${key} --group-concurrency 1 --wait`);
      for (const id of [1, 2]) await taskberth(`submit q none --id ${key}${id} --group ${key} --group-concurrency 1`);
    }
    const listed = (await taskberth("tasks --group x --json")).json;
    expect(listed.map(({ id }) => id).sort()).toEqual(["x0", "x1", "x2"]);
    expect((await taskberth("tasks cancel --group x --yes --json")).json).toEqual({ cancelled: 2, skipped: 0 });
    expect((await taskberth("tasks retry --group y --yes --json")).json).toEqual({ retried: 1, skipped: 0 });
  });

  it("is an option of a schedule's tasks", async () => {
    const taskberth = inNamespace("schedules");
    await taskberth("schedule put yearly @yearly --queue q --activity a --group reports --group-ordered");
    const { id } = (await taskberth("schedule trigger yearly --json")).json;
    expect((await taskberth("group describe reports --json")).json).toMatchObject({ ordered: true, holders: [id] });
  });
});

describe("a submit with a key", () => {
  it.each([
    ["--unique k", /still has the unique key "k"/, /Unique key +k.*Input +1/s],
    [
      "--debounce k --debounce-window 1h --debounce-max-wait 2h",
      /debounce key "k", and now has this input/,
      /Debounce key +k.*Input +2/s,
    ],
  ])("says that it joined a task: %s", async (flags, note, description) => {
    const taskberth = inNamespace("keys");
    const { id } = (await taskberth(`submit q a 1 ${flags} --json`)).json;
    expect(await taskberth(`submit q a 2 ${flags}`)).toMatchObject({
      stdout: `${id}\n`,
      stderr: expect.stringMatching(note),
    });
    expect((await taskberth(`tasks describe ${id}`)).stdout).toMatch(description);
  });

  it("takes each task's own fields from a file, over the flags", async () => {
    const taskberth = inNamespace("files");
    const own = { key: "own", ordered: true };
    const tasks = [
      { input: 1, unique: { key: "k" } },
      { input: 2, unique: { key: "k" } },
      { input: 3, group: own },
    ];
    const line = "submit q a --as-tasks --file - --id-prefix t --group common --group-concurrency 2";
    expect(await taskberth(line, { stdin: JSON.stringify(tasks) })).toMatchObject({
      stdout: "t1\nt1\nt3\n",
      stderr: "2 tasks submitted; 1 joined a task with the same key.\n",
    });
    expect((await taskberth("tasks describe t1 --json")).json).toMatchObject({
      input: 1,
      options: { group: { key: "common" } },
    });
    expect((await taskberth("tasks describe t3 --json")).json.options.group).toEqual(own);
  });
});
