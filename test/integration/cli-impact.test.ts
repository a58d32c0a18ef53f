import { describe, expect, it } from "vitest";
import { Connection } from "../../sdk/connection/connection.ts";
import { upTo } from "../../shared/protocol/collections.ts";
import { commandLine, wordsOf } from "../support/cli.ts";
import { deployLocally, until } from "../support/local.ts";

const [V1, V2] = [{ build: "v1" }, { build: "v2" }];
const job = (more = {}) => ({ queue: "q", activity: "echo", ...more });
const activities = {
  echo: (input) => input,
  hold: (_, ctx) => new Promise((resolve) => ctx.signal.addEventListener("abort", resolve)),
  wait: (_, ctx) => (ctx.resumeValue ? null : ctx.suspend()),
  fork: ({ children, ...options }, ctx) => ctx.fork(children, options),
  next: (step, ctx) => ctx.continueWith(step),
};

/** A deployment with a worker of each build. */
async function twoBuilds(options = {}) {
  const local = await deployLocally(options);
  const client = local.client();
  const taskberth = commandLine(local.endpoint);
  const old = await local.worker({ queues: ["q", "old"], node: "n1", labels: V1, activities });
  await local.worker({ queues: ["q"], node: "n2", labels: V2, activities });
  const reaches = (id, state) => until(async () => (await client.task(id).describe({ follow: true })).state === state);
  return {
    local,
    client,
    taskberth,
    old,
    reaches,
    impact: async (flags = "--label build=v1") => {
      const { status, json } = await taskberth(`impact ${flags} --json`);
      expect(status).toBe(json.safe ? 0 : 1);
      return json;
    },
    async submitUntil(state, id, more) {
      await client.submit(job({ id, ...more }));
      await reaches(id, state);
    },
    async paste(command) {
      const { status, stdout, stderr } = await taskberth([...wordsOf(command), "--yes"]);
      expect(status, stderr).toBe(0);
      return stdout;
    },
  };
}

const briefly = (entries) =>
  entries.map(({ state, activity, count, example }) => `${count} ${state} ${activity} ${example}`).sort();

describe("impact", () => {
  it("lists tasks in every state, and sets apart those that nobody can run already", async () => {
    const { client, impact, submitUntil, old } = await twoBuilds();
    const group = { key: "g", concurrency: 1 };
    await submitUntil("running", "running", { activity: "hold", requires: V1, group });
    await submitUntil("parked", "in-line", { requires: V1, group });
    await submitUntil("suspended", "suspended", { activity: "wait", node: "n1" });
    await submitUntil("delayed", "delayed", { queue: "old", delay: "1h" });
    await submitUntil("delayed", "either", { requires: { build: ["v1", "v2"] }, delay: "1h" });
    await submitUntil("parked", "lost", { requires: { build: "v0" } });
    await client.workers.cordon(old.id);

    for (const flags of ["--label build=v1", "--node n1", `--worker=${old.id}`]) {
      const answer = await impact(flags);
      expect(answer).toMatchObject({ safe: false, workers: [old.id], doubts: [] });
      expect(briefly(answer.stranded)).toEqual([
        "1 delayed echo delayed",
        "1 parked echo in-line",
        "1 running hold running",
        "1 suspended wait suspended",
      ]);
      expect(briefly(answer.alreadyStranded)).toEqual(["1 parked echo lost"]);
    }
    for (const id of ["in-line", "running", "suspended", "delayed"]) await client.task(id).cancel();
    expect(await impact()).toMatchObject({ safe: true, stranded: [], alreadyStranded: [{ example: "lost" }] });
  });

  it("takes an activity from all workers or from some", async () => {
    const { impact, submitUntil } = await twoBuilds();
    await submitUntil("delayed", "any", { delay: "1h" });
    expect(briefly((await impact("--activity echo")).stranded)).toEqual(["1 delayed echo any"]);
    expect((await impact("--activity hold")).safe).toBe(true);
    expect((await impact("--activity echo --node n1")).safe).toBe(true);
  });

  it("sees children, joins and cleanups to come, and offers a move of the parent only where that helps", async () => {
    const { client, impact, submitUntil, paste, old, reaches } = await twoBuilds();
    const children = [{ activity: "wait" }, job(), job(), { activity: "hold", requires: V1 }];
    const input = { children, concurrency: 1, join: { activity: "echo" } };
    await submitUntil("suspended", "parent", { activity: "fork", input, requires: V1 });
    const [first] = (await client.task("parent").describe()).waitsForChildren;
    await reaches(first, "suspended");
    const moved = { queue: "old", activity: "next", input: job({ delay: "1h" }), cleanup: { activity: "wait" } };
    await submitUntil("delayed", "guarded", moved);
    const link = (await client.task("guarded").describe()).continuedAs;

    const { stranded } = await impact();
    expect(briefly(stranded)).toEqual([
      "1 child hold parent",
      `1 cleanup wait ${link}`,
      "1 join echo parent",
      `1 suspended wait ${first}`,
      "2 child echo parent",
    ]);
    const remedy = (state, activity) =>
      stranded.find((one) => one.state === state && one.activity === activity).remedies[0];
    expect(remedy("child", "hold").advice).toContain("would not help");
    expect(remedy("cleanup", "wait").advice).toContain("would not help");
    await paste(remedy("join", "echo").command);
    await paste(remedy("suspended", "wait").command);
    expect(briefly((await impact()).stranded)).toEqual(["1 child hold parent", `1 cleanup wait ${link}`]);

    await old.stop();
    await client.task(first).resume(true);
    await until(async () => (await client.queues.describe("q")).unserved.some(({ activity }) => activity === "hold"));
    expect(await paste(remedy("child", "hold").command)).toBe("1 task moved.\n");
    await until(async () => (await client.queues.describe("q")).unserved.length === 0);
  });

  it("gives schedules, sequences and children the defaults of their queues", async () => {
    const config = { queues: [{ name: "q" }, { name: "old", defaults: { requires: V1 } }] };
    const { local, client, impact, submitUntil } = await twoBuilds({ config });
    await local.worker({ queues: ["old"], labels: V2, activities });
    const yearly = { cron: "0 0 1 1 *" };
    await client.schedules.put(job({ name: "defaulted", queue: "old", ...yearly }));
    await client.schedules.put(job({ name: "overridden", queue: "old", requires: V2, ...yearly }));
    await client.schedules.put(job({ name: "off", queue: "old", enabled: false, ...yearly }));
    await client.sequences.create(job({ name: "frames", node: "n1", cleanup: { activity: "wait", queue: "old" } }));
    const input = { children: [{ activity: "wait" }], join: job({ queue: "old" }) };
    await submitUntil("suspended", "parent", { activity: "fork", input });

    expect(briefly((await impact()).stranded)).toEqual([
      "1 cleanup wait frames",
      "1 join echo parent",
      "1 schedule echo defaulted",
      "1 sequence echo frames",
    ]);
  });

  it("does not count on a worker whose SDK cannot read a task's bytes", async () => {
    const { local, client, impact, submitUntil } = await twoBuilds();
    const connection = new Connection({ endpoint: local.endpoint });
    await connection.worker("register", {
      worker: "w".repeat(20),
      queues: ["old"],
      activities: ["echo"],
      concurrency: 1,
    });
    connection.close();
    const bytes = new Uint8Array([1]);
    await submitUntil("delayed", "plain", { queue: "old", delay: "1h" });
    await submitUntil("delayed", "bytes", { queue: "old", delay: "1h", input: bytes });
    await client.schedules.put(job({ name: "nightly", queue: "old", cron: "0 0 1 1 *", input: bytes }));
    await client.sequences.create(job({ name: "frames", queue: "old" }));
    await client.sequences.stop("frames");
    await client.sequences.append("frames", [bytes]);

    const { stranded, doubts } = await impact();
    expect(briefly(stranded)).toEqual(["1 delayed echo bytes", "1 schedule echo nightly"]);
    expect(doubts).toEqual([expect.stringContaining('The items of "frames" were not read')]);
  });

  it("is not safe where it has not seen everything, or a name takes nothing away", async () => {
    const { client, impact, submitUntil, taskberth } = await twoBuilds();
    await client.submitMany(upTo(3).map(() => job({ delay: "1h" })));
    expect((await impact("--node n1 --limit 3")).safe).toBe(true);
    const doubting = (text) => ({ safe: false, stranded: [], doubts: [expect.stringContaining(text)] });
    expect(await impact("--node n1 --limit 2")).toMatchObject(doubting("Raise --limit"));
    expect(await impact("--label build=V1")).toMatchObject(doubting("No worker has those labels"));
    expect(await impact("--node n1 --node n3")).toMatchObject(doubting('--node "n3" takes nothing away'));
    expect((await taskberth("impact --node n3")).stdout).not.toContain("Safe");
    expect(await taskberth("impact")).toMatchObject({ status: 2, stderr: expect.stringContaining("--label") });

    const varied = upTo(101).map((index) => job({ requires: { build: ["v2", index] } }));
    const input = { children: [{ activity: "wait" }, ...varied], concurrency: 1 };
    await submitUntil("suspended", "wide", { activity: "fork", input });
    expect(await impact()).toMatchObject(doubting('The children of "wide" have more placements'));
  });
});

describe("tasks move", () => {
  it("changes one label of just the tasks that require it, and counts those that it leaves", async () => {
    const { client, taskberth, submitUntil } = await twoBuilds();
    await submitUntil("running", "busy", { activity: "hold", requires: V1 });
    await submitUntil("parked", "more", { requires: { ...V1, gpu: "l4" } });
    await submitUntil("delayed", "urgent", { requires: V1, priority: 1, delay: "1h" });
    await submitUntil("delayed", "other", { requires: { build: "v0" }, delay: "1h" });
    const requiresOf = async (id) => (await client.task(id).describe()).options.requires;

    const unasked = await taskberth("tasks move --requiring build=v1 --to-priority 1");
    expect(unasked).toMatchObject({ status: 2, stderr: expect.stringContaining('Move 3 tasks on "q"?') });
    expect(await taskberth("tasks move --requiring build=v1 --to-priority 1 --yes")).toMatchObject({
      status: 0,
      stdout: "1 task moved; 1 was already so; 1 was running, so run this again later.\n",
    });
    const { json } = await taskberth("tasks move --requiring build=v1 --to-require build=v2 --yes --json");
    expect(json).toEqual({ moved: 2, skipped: 1, unchanged: 0, running: 1, ended: 0 });
    expect(await Promise.all(["more", "other"].map(requiresOf))).toEqual([{ ...V2, gpu: "l4" }, { build: "v0" }]);
    expect(await taskberth("tasks move busy --to-priority 2")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("is running"),
    });
  });

  it("sets and clears each option of a task that is named", async () => {
    const { client, taskberth, submitUntil } = await twoBuilds();
    await submitUntil("delayed", "t", { delay: "1h" });
    async function after(flags) {
      expect((await taskberth(`tasks move t ${flags}`)).stdout).toBe("1 task moved.\n");
      const { queue, options } = await client.task("t").describe();
      return { queue, ...options };
    }
    expect(
      await after(
        "--to-queue r --to-node n --to-require a=1 --to-require b>=2 --to-need gpu=1 --to-need tpu=2 --to-priority 5",
      ),
    ).toEqual({ queue: "r", node: "n", requires: { a: 1, b: { min: 2 } }, needs: { gpu: 1, tpu: 2 }, priority: 5 });
    expect(await after("--clear requires.a --clear needs --to-need ram=1 --clear node --clear priority")).toEqual({
      queue: "r",
      requires: { b: { min: 2 } },
      needs: { ram: 1 },
    });
    expect(await after("--clear requires --clear needs.ram")).toEqual({ queue: "r" });
  });

  it.each([
    ["tasks move t", "Say what to change"],
    ["tasks move --to-priority 1", "Give either task ids"],
    ["tasks move t --clear queue", "--clear must be"],
    ["tasks move t --clear node --to-node n", "either --to-node or --clear node"],
    ["tasks move t --to-require build", '--to-require "build" must be like'],
    ["tasks move --state failed --to-priority 1", "--state must be"],
    ["submit q echo --affinity-wait 1s", "goes with --affinity"],
    ["work a.mjs -q q --warm-keys 33", "from 1 to 32"],
  ])("refuses %s", async (line, message) => {
    expect(await commandLine()(line)).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
  });

  it("is offered by why, for a task and for a queue, whatever the names hold", async () => {
    const { taskberth, submitUntil, paste, reaches, old } = await twoBuilds();
    await old.stop();
    const odd = { queue: "it's $old", node: "-n", requires: { ...V1, "a b": "c,d" } };
    for (const id of ["a", "b", "c"]) await submitUntil("parked", id, odd);
    async function offered(subject) {
      const { findings } = (await taskberth(["why", subject, "--json"])).json;
      return findings[0].remedies.find(({ command }) => command?.includes("tasks move")).command;
    }
    expect(await paste(await offered("a"))).toBe("1 task moved.\n");
    expect(await paste(await offered(odd.queue))).toBe("2 tasks moved.\n");
    for (const id of ["a", "b", "c"]) await reaches(id, "completed");
  });
});

describe("affinity", () => {
  it("is given by flags, and why tells of the wait for a warm worker", async () => {
    const local = await deployLocally();
    const taskberth = commandLine(local.endpoint);
    for (const _ of upTo(2)) await local.worker({ queues: ["q"], concurrency: 1, warmKeys: 2, activities });
    const flags = "--affinity sdxl --affinity-wait 1h";
    const described = (id) => local.client().task(id).describe();
    await taskberth(`submit q hold --id first ${flags}`);
    await until(async () => (await described("first")).state === "running");
    await taskberth(`submit q echo --id second ${flags}`);
    await until(async () => (await described("second")).waitsForWarmUntil);

    for (const subject of ["q", "second"]) {
      const { stdout } = await taskberth(`why ${subject}`);
      expect(stdout).toContain("waits for a busy worker that is warm for");
      expect(stdout).not.toMatch(/Add a worker|none free/);
    }
    expect((await taskberth("tasks describe second")).stdout).toMatch(
      /a warm worker.*affinity "sdxl" \(waits up to 1h\)/s,
    );
    expect((await taskberth("workers --json")).json).toMatchObject([{ warmKeys: 2 }, { warmKeys: 2 }]);

    await taskberth(`schedule put nightly @yearly -q q --activity echo ${flags}`);
    await taskberth(`sequence create frames -q q --activity echo ${flags}`);
    for (const line of ["schedule describe nightly", "sequence describe frames"]) {
      expect((await taskberth(`${line} --json`)).json.options).toEqual({ affinity: { key: "sdxl", wait: 3_600_000 } });
    }
  });
});
