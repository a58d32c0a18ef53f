import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { HOUR } from "../../shared/protocol/limits.ts";
import { commandLine, scratchFile } from "../support/cli.ts";
import { type Deployment, startDeployment, until } from "../support/local.ts";

let local: Deployment;
let taskberth: ReturnType<typeof commandLine>;
let isMended = false;

beforeAll(async () => {
  local = await startDeployment();
  taskberth = commandLine(local.endpoint);
  const activities = {
    split: ({ children, ...options }, ctx) => ctx.fork(children, { join: { activity: "quick" }, ...options }),
    quick: () => "done",
    flaky: () => (isMended ? "done" : Promise.reject(new Error("No luck."))),
    approve: (_, ctx) => (ctx.resumeValue ? "approved" : ctx.suspend()),
  };
  await local.worker({ queues: ["media"], activities });
});
afterAll(() => local.stop());

const split = (id, input) => ["submit", "media", "split", JSON.stringify(input), "--id", id, "--max-attempts", "1"];
const json = async (line) => (await taskberth(`${line} --json`)).json;
const reaches = (id, state) => until(async () => (await json(`tasks describe ${id} --follow`)).state === state);
const suspendedChild = async (id) =>
  (await until(async () => (await json(`tasks --parent ${id} --state suspended`))[0])).id;

describe("a job", () => {
  it("shows its progress while it is awaited, and is then drawn, listed and followed", async () => {
    const line = [...split("video", { children: [{ activity: "quick" }, { activity: "approve" }] }), "--wait"];
    const inPipe = taskberth.start(line);
    const onTerminal = taskberth.start(line, { tty: true });
    await until(() => inPipe.printed.stderr.includes("1 of 2 children completed.\n"));
    await until(() => onTerminal.printed.stderr.includes("\r\x1b[K██████████░░░░░░░░░░ 1 of 2 children completed"));
    await taskberth(`tasks resume ${await suspendedChild("video")} true`);
    expect(await inPipe.ended).toMatchObject({ stdout: '"done"\n', stderr: expect.not.stringContaining("\r") });
    await onTerminal.ended;

    const ofJob = await json("tasks --root video");
    expect(ofJob.map(({ activity }) => activity)).toEqual(["split", "quick", "approve", "quick"]);
    const { stdout } = await taskberth(`tasks tree ${ofJob[1].id}`);
    expect(stdout.split("\n").slice(1, -1)).toEqual([
      expect.stringMatching(/^video +split +media +continued +█{20} 2 of 2 children completed$/),
      expect.stringMatching(/^├─ cont:\S+:0 +quick +media +completed/),
      expect.stringMatching(/^└─ cont:\S+:1 +approve +media +completed/),
      expect.stringMatching(/^then cont:\S+:join +quick +media +completed/),
    ]);
    expect((await taskberth("tasks describe video --follow")).stdout).toMatch(/Job +video\n.*Result +"done"/s);
  });

  it("has a timeline with a line for each task, and each task lists its runs", async () => {
    await taskberth(split("album", { children: [{ activity: "approve" }] }));
    const child = await suspendedChild("album");
    await local.advance(HOUR);
    await taskberth(`tasks resume ${child} true`);
    await reaches("album", "completed");

    const { stdout } = await taskberth(`tasks timeline ${child}`);
    expect(stdout).toMatch(/^Job +album\n.*\nTime +60 minutes: .*suspended 60 minutes\n/);
    expect(stdout).toMatch(
      /\nalbum +split +─{40} .*\n {2}cont:\S+:0 +approve +─{40} .*\ncont:\S+:join +quick {40,}[█░] /,
    );
    expect(stdout).toContain("─ suspended");
    const { from, to, totals, rows } = await json("tasks timeline album");
    expect(totals.reduce((sum, { ms }) => sum + ms, 0)).toBe(to - from);
    expect(rows.map(({ depth }) => depth)).toEqual([0, 1, 0]);
    expect((await taskberth(`tasks describe ${child}`)).stdout).toMatch(
      /Runs\nRUN .*\n +1 .* suspended\n +2 .* completed\n/,
    );
    expect((await taskberth("why album")).stdout).toContain("npx taskberth tasks timeline");
  });

  it("is retried once for its failed child, and a child that its job went on without is left alone", async () => {
    await taskberth(split("strict", { children: [{ activity: "flaky" }] }));
    await taskberth(split("lenient", { children: [{ activity: "flaky" }], onFailure: "continue" }));
    await Promise.all([reaches("strict", "failed"), reaches("lenient", "completed")]);
    isMended = true;
    expect(await taskberth("tasks retry --activity flaky --yes")).toMatchObject({
      stdout: "1 task retried.\n",
      stderr: expect.stringMatching(/through 1 failed job.*\nLeft out: 1 child,/),
    });
    await reaches("strict", "completed");
  });

  it("is cancelled, and does not fail, when a filter matches its children too", async () => {
    await taskberth(split("doomed", { children: [{ activity: "approve" }] }));
    await suspendedChild("doomed");
    expect((await taskberth("tasks cancel --root doomed --yes")).stdout).toBe("1 task cancelled.\n");
    await reaches("doomed", "cancelled");
  });
});

describe("steps and cleanup", () => {
  const said = async (line) => (await taskberth(line)).stdout.replace(/\s+/g, " ");

  it("show from a wait, through a cleanup that is stuck and then fails, to a retry that begins again", async () => {
    let drafts = 0;
    async function book(_, ctx) {
      await ctx.step("draft", () => ++drafts);
      const { value } = await ctx.step.waitFor("editor");
      return value ?? ctx.reject("Declined.");
    }
    await local.worker({ queues: ["venues"], activities: { book } });
    await taskberth("submit venues book --id hall --unique h --cleanup release --cleanup-queue undo --cleanup-input 7");
    await reaches("hall", "suspended");
    const [waiting] = (await json("why hall")).findings;
    expect(waiting.headline).toContain('waits in the step "editor"');
    const answer = waiting.remedies[0].command;
    expect(answer).toMatch(/^npx taskberth tasks resume hall --key editor --suspension/);
    const described = await said("tasks describe hall");
    expect(described).toContain(`Answer ${answer} Cleanup "release" on "undo", if the job fails`);
    expect(described).toContain("Stored steps STEP STORED draft");

    await taskberth(answer.replace("npx taskberth ", ""));
    const { id } = await until(async () => (await json("tasks -q undo --state parked"))[0]);
    expect(await said("why hall")).toMatch(/STUCK.*a retry is refused, and the job keeps its unique key "h".*"undo"/);
    expect(await said("tasks tree hall")).toContain(`Declined. cleanup ${id} release undo parked`);
    expect(await taskberth("tasks retry -q venues --yes")).toMatchObject({
      stdout: "0 tasks retried.\n",
      stderr: expect.stringContaining('Left out: 1 job whose cleanup must end first ("hall")'),
    });
    expect(await taskberth("tasks cancel -q undo --yes")).toMatchObject({
      stdout: "0 tasks cancelled.\n",
      stderr: expect.stringContaining("Left out: 1 cleanup."),
    });

    let tries = 0;
    const release = (input, ctx) => (++tries === 1 ? ctx.reject("Locked.") : input);
    await local.worker({ queues: ["undo"], activities: { release } });
    await until(async () => (await json("tasks describe hall")).cleanup.hasEnded);
    expect(await said("why hall")).toMatch(/its work may not have been undone.*Locked/);
    expect(await said(`why ${id}`)).toContain('It is the cleanup of the job "hall", which failed with REJECTED.');
    expect(await said("tasks retry --root hall --yes")).toBe("1 task retried. ");
    expect((await json(`tasks result ${id}`)).result).toBe(7);
    expect((await taskberth("tasks retry --root hall --yes")).stderr).toContain("To begin again from the first task");
    await until(() => drafts === 2);
  });

  it("take a cleanup from a file, a schedule and a sequence, but not its input alone", async () => {
    const file = scratchFile("jobs.jsonl", '{"id":"own","cleanup":{"activity":"refund"}}\n{"id":"usual"}');
    await taskberth(`submit later book --file ${file} --as-tasks --cleanup release`);
    expect((await json("tasks describe own")).cleanup).toEqual({ activity: "refund" });
    expect((await json("tasks describe usual")).cleanup).toEqual({ activity: "release" });
    const flags = "-q later --activity book --cleanup release --cleanup-queue undo";
    expect(await said(`schedule put yearly @yearly ${flags}`)).toContain('cleanup "release" on "undo"');
    expect(await said(`sequence create halls ${flags}`)).toContain('cleanup "release" on "undo"');
    expect((await taskberth("submit later book --cleanup-input 7")).stderr).toContain("go with --cleanup.");
  });
});

describe("labels and resources", () => {
  it("place a task on a worker of the command line, which leaves once it is idle", async () => {
    const module = scratchFile("gpu.mjs", "export const train = (_, ctx) => [ctx.labels, ctx.resources];");
    await taskberth("submit gpu train --id fits --require build=1.10 --require vram>=24 --need gpu=2");
    await taskberth("submit gpu train --id other --require build=1.1");
    const offer = "--label build=1.10 --label rack=007 --label vram=24 --resource gpu=2";
    // On a slow machine, a worker may have been idle for its second before the task reaches it.
    await until(async () => {
      const { status } = await taskberth(`work ${module} -q gpu ${offer} --exit-when-idle 1s`);
      return status === 0 && (await json("tasks describe fits")).state === "completed";
    });
    expect((await json("tasks result fits")).result).toEqual([
      { build: "1.10", rack: "007", vram: 24 },
      { gpu: [0, 1] },
    ]);
    expect((await taskberth("tasks describe fits")).stdout).toContain(
      'needs build "1.10" and vram of at least 24 and 2 of gpu',
    );
    expect(await json("tasks -q gpu --require build=1.1")).toMatchObject([{ id: "other", state: "parked" }]);
    expect(await json("tasks -q gpu --without-requirements")).toEqual([]);
  });

  it("show among the workers, and a restore says when there was nothing to end", async () => {
    const offer = { labels: { vram: 24 }, resources: { gpu: 4 } };
    const { id } = await local.worker({ queues: ["shown"], activities: { train() {} }, ...offer });
    expect((await taskberth("workers -q shown")).stdout).toMatch(/RESOURCES +LABELS.*gpu 0\/4 +vram=24/s);
    expect((await taskberth(`worker restore ${id}`)).stdout).toContain("0 workers restored; 1 had no quarantine");
  });

  it("are taken by schedules and sequences", async () => {
    const flags = "-q later --activity train --require gpu=a10g,l4 --need gpu=1";
    await taskberth(`schedule put nightly @yearly ${flags}`);
    await taskberth(`sequence create frames ${flags}`);
    for (const line of ["schedule describe nightly", "sequence describe frames"]) {
      expect((await json(line)).options).toMatchObject({ requires: { gpu: ["a10g", "l4"] }, needs: { gpu: 1 } });
    }
  });
});
