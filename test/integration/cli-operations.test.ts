import { SendMessageCommand } from "@aws-sdk/client-sqs";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { commandLine, scratchFile } from "../support/cli.ts";
import { type Deployment, deployLocally, startDeployment, until } from "../support/local.ts";

const HOSTILE = "\x1b[2J\x9b31m\u202e";
let local: Deployment;
let taskberth: ReturnType<typeof commandLine>;
let broken = true;

const json = async (line) => (await taskberth(`${line} --json`)).json;
const stateOf = async (id) => (await local.client().task(id).describe()).state;
const reaches = (id, state) => until(async () => (await stateOf(id)) === state);

beforeAll(async () => {
  local = await startDeployment();
  taskberth = commandLine(local.endpoint);
  await local.worker({
    queues: ["main", "held"],
    activities: {
      echo: (input) => input,
      positive: (input, ctx) => (input > 0 ? input : ctx.reject(`Not positive. ${HOSTILE}`)),
      flaky: () => (broken ? Promise.reject(new Error(`Broken. ${HOSTILE}`)) : "mended"),
      huge: () => new Uint8Array(100 * 2 ** 20 + 1),
      approve: (_, ctx) => ctx.resumeValue ?? ctx.suspend({ key: "finance" }),
    },
  });
});
afterAll(() => local.stop());

describe("submit", () => {
  it("prints the id, and says when the task was already there", async () => {
    expect(await taskberth("submit main echo 1 --id once")).toMatchObject({ status: 0, stdout: "once\n", stderr: "" });
    expect(await json("submit main echo 1 --id once")).toEqual({ id: "once", created: false });
    expect(await taskberth("submit main echo 2 --id once --json")).toMatchObject({
      status: 1,
      json: { error: { code: "ID_CONFLICT" } },
    });
  });

  it("prints the result alone with --wait, with no raw control character", async () => {
    const { status, stdout, json } = await taskberth([
      "submit",
      "main",
      "echo",
      JSON.stringify({ text: HOSTILE }),
      "--wait",
    ]);
    expect({ status, json }).toEqual({ status: 0, json: { text: HOSTILE } });
    expect(stdout).toMatch(/^[ -~\n]+$/);
  });

  it("passes task options on", async () => {
    await taskberth("submit main echo --id options --delay 1h --priority 1 --timeout 2m --max-attempts 7 --node gpu");
    expect(await json("tasks describe options")).toMatchObject({
      state: "delayed",
      options: { priority: 1, timeout: 120_000, retry: { maxAttempts: 7 }, node: "gpu" },
    });
  });

  it("exits with 1 for a task's own failure, whatever its code", async () => {
    expect(await taskberth("submit main huge --wait --json")).toMatchObject({
      status: 1,
      json: { error: { code: "PAYLOAD_TOO_LARGE" } },
    });
  });

  it("exits with 3 when it gives up waiting, and leaves the task alone", async () => {
    expect((await taskberth("submit nobody echo --id patient --wait-timeout 50ms")).status).toBe(3);
    expect(await stateOf("patient")).toBe("parked");
  });

  it("says why it is still waiting", async () => {
    const { printed, ended } = taskberth.start("submit nobody echo --id watched --wait");
    await until(() => printed.stderr.includes('"watched" is waiting: NO_LIVE_POLLERS'));
    await taskberth("tasks cancel watched");
    expect(await ended).toMatchObject({ status: 1, stderr: expect.stringContaining("error CANCELLED") });
  });

  it("submits nothing from a file with a bad last line", async () => {
    const { status, stderr } = await taskberth([
      "submit",
      "untouched",
      "echo",
      "--file",
      scratchFile("in.jsonl", "1\n2\n{oops}"),
    ]);
    expect(status).toBe(2);
    expect(stderr).toContain("in.jsonl, line 3");
    expect(await json("tasks --queue untouched")).toEqual([]);
  });

  it("makes a file safe to submit twice with --id-prefix, and prints results in order", async () => {
    const submit = (flags) =>
      taskberth(`submit main echo --file - --id-prefix row- ${flags}`, { stdin: '["a", {"b": 2}]' });
    expect((await submit("--json")).json).toEqual([
      { id: "row-1", created: true },
      { id: "row-2", created: true },
    ]);
    expect(await submit("--wait")).toMatchObject({
      status: 0,
      stdout: '"a"\n{"b":2}\n',
      stderr: expect.stringContaining("2 already there"),
    });
  });

  it("names the line of each input that failed, and keeps the other results", async () => {
    const { status, stdout, stderr } = await taskberth("submit main positive --file - --wait", {
      stdin: "1\n\n-2\n3\n",
    });
    expect({ status, stdout }).toEqual({ status: 1, stdout: "1\nnull\n3\n" });
    expect(stderr).toMatch(/standard input, line 3, task \w+: .*Not positive.*1 of 3 inputs gave no result/s);
  });
});

describe("tasks", () => {
  it("shows failures safely, and retries by filter only once that is confirmed", async () => {
    await taskberth("submit main flaky --file - --id-prefix flaky- --max-attempts 1 --wait", { stdin: "[1, 2, 3]" });
    for (const line of ["tasks --activity flaky", "tasks describe flaky-1", "why flaky-1", "why main"]) {
      const { stdout } = await taskberth(line);
      expect(stdout).toContain("Broken. \\u001b[2J\\u009b31m\\u202e");
      expect(stdout).not.toMatch(/[^\P{Cc}\n]/u);
    }
    broken = false;

    const retry = "tasks retry --activity flaky --error-code ACTIVITY_FAILED";
    expect(await taskberth(retry, { stdin: "y\n" })).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("--yes"),
    });
    expect(await taskberth(retry, { tty: true, stdin: "\n" })).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('Retry 3 tasks on "main"?'),
    });
    expect(await stateOf("flaky-1")).toBe("failed");
    expect((await taskberth(`${retry} --json`, { tty: true, stdin: "y\n" })).json).toEqual({ retried: 3, skipped: 0 });
    expect((await taskberth("tasks result flaky-3")).stdout).toBe('"mended"\n');
  });

  it("cancels what a filter matches, and nothing else", async () => {
    await taskberth("submit doomed echo --id pinned --node a");
    await taskberth("submit doomed echo --id later --node a --delay 1h");
    await taskberth("submit doomed echo --id spared --node b");
    expect(await json("tasks cancel --queue doomed --node a --yes")).toEqual({ cancelled: 2, skipped: 0 });
    expect(await Promise.all(["pinned", "later", "spared"].map(stateOf))).toEqual(["cancelled", "cancelled", "parked"]);
  });

  it("goes on past an unknown id, and exits with 1", async () => {
    await taskberth("submit doomed echo --id known");
    expect(await taskberth("tasks cancel unknown known --json")).toMatchObject({
      status: 1,
      json: { error: { code: "NOT_FOUND", details: { cancelled: 1, failed: [{ id: "unknown" }] } } },
    });
  });

  it("says when a table is cut short", async () => {
    await taskberth("submit listed echo --file -", { stdin: "[1, 2, 3]" });
    const { stdout, stderr } = await taskberth("tasks --queue listed --since 1h --limit 2");
    expect(stdout.match(/NO_LIVE_POLLERS/g)).toHaveLength(2);
    expect(stderr).toContain("raise --limit");
  });

  it("resumes a suspended task with a value", async () => {
    await taskberth("submit main approve --id invoice");
    await reaches("invoice", "suspended");
    await taskberth('tasks resume invoice {"ok":true} --key finance');
    expect((await json("tasks result invoice")).result).toEqual({ ok: true });
  });
});

describe("queue", () => {
  it("pauses, limits and releases a queue", async () => {
    await taskberth("queue pause held");
    await taskberth("submit held echo 1 --id waits");
    expect((await taskberth("queue describe held")).stdout).toMatch(/paused.*QUEUE_PAUSED/s);
    expect((await json("queue limit held 0 --burst 2")).rateLimit).toEqual({
      perSecond: 0,
      burst: 2,
      source: "override",
    });
    await taskberth("queue resume held");
    await until(async () => /^held +RATE_LIMITED +1 /m.test((await taskberth("queue")).stdout));
    expect((await json("queue limit held --clear")).rateLimit).toBeNull();
    await reaches("waits", "completed");
  });

  it("warns of a name that looks like a typo", async () => {
    expect((await taskberth("queue pause mian")).stderr).toContain('Did you mean "main"?');
  });
});

it("manages a schedule", async () => {
  await taskberth(
    'schedule put yearly @yearly --queue main --activity echo --input "hello" --tz Asia/Tokyo --overlap skip',
  );
  const { id } = await json("schedule trigger yearly");
  expect((await json(`tasks result ${id}`)).result).toBe("hello");
  expect((await taskberth("schedule describe yearly")).stdout).toMatch(/Asia\/Tokyo.*skip.*12-31T15:00.*triggered/s);
  await taskberth("schedule pause yearly");
  expect((await taskberth("schedule")).stdout).toMatch(/yearly +paused/);
  await taskberth("schedule resume yearly");
  expect(await json("schedule list")).toMatchObject([{ paused: false }]);
  expect((await taskberth("schedule delete yearly")).status).toBe(2);
  await taskberth("schedule delete yearly --yes");
  expect(await json("schedule list")).toEqual([]);
});

it("manages a sequence through a blockage", async () => {
  const blockedAt = (index) => until(async () => (await json("sequence describe ledger")).blockedAt === index);
  await taskberth("sequence create ledger --queue main --activity positive --start-after -1");
  expect(
    (await taskberth("sequence append ledger --file - --expected-head -1 --json", { stdin: "5\n-5\n5" })).json,
  ).toEqual({ first: 0, last: 2 });
  await blockedAt(1);
  expect((await taskberth("why")).stdout).toMatch(/"ledger" is blocked at item 1.*sequence skip ledger 1/s);
  expect((await taskberth("sequence retry ledger 1")).status).toBe(0);
  await blockedAt(1);
  await taskberth("sequence skip ledger 1");
  await until(async () => /ledger +caught up +2 +2/.test((await taskberth("sequence")).stdout));
  expect(await json("sequence stop ledger --wait")).toMatchObject({ stopped: true });
  expect(await json("sequence start ledger")).toMatchObject({ stopped: false });
  await taskberth("sequence delete ledger --yes");

  await taskberth("sequence create ledger --queue nobody --activity echo");
  expect(await json("sequence advance ledger 40")).toEqual({ name: "ledger", head: 40 });
});

it("drains only when told to, and undrains", async () => {
  expect((await taskberth("drain")).status).toBe(2);
  expect((await json("status")).accepting).toBe(true);
  await taskberth("drain --yes");
  expect((await json("submit main echo")).error.code).toBe("NOT_ACCEPTING");
  expect((await taskberth("status")).stdout).toMatch(/drained.*taskberth undrain/s);
  await taskberth("undrain");
  expect((await taskberth("submit main echo")).status).toBe(0);
});

it("lists intake messages that were set aside, and replays those that can be", async () => {
  const own = await deployLocally({ config: { queues: [{ name: "main" }] } });
  const taskberth = commandLine(own.endpoint);
  for (const MessageBody of ["not JSON", '{"queue":"new","activity":"echo","id":"late","input":7}']) {
    await own.sqs.send(new SendMessageCommand({ QueueUrl: own.resources.queueUrls.intake, MessageBody }));
  }
  await until(async () => (await taskberth("intake --json")).json.length === 2);
  expect((await taskberth("intake list")).stdout).toMatch(/Cause +WORKER_UNAVAILABLE/);

  await own.worker({ queues: ["new"], activities: { echo: (input) => input } });
  expect(await taskberth("intake replay --all --yes")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("1 of 2 messages replayed"),
  });
  expect((await taskberth("tasks result late")).stdout).toBe("7\n");
  const [{ id }] = (await taskberth("intake --json")).json;
  expect((await taskberth(`intake describe ${id}`)).stdout).toMatch(/Body +not JSON/);
  await taskberth(`intake delete ${id}`);
  expect((await taskberth("intake --json")).json).toEqual([]);
});

describe("tags, headers and retry control", () => {
  it("submits with them, shows them, lists by tag, and runs a delayed task now", async () => {
    for (const id of ["tagged-1", "tagged-2"]) {
      await taskberth(`submit main echo 1 --id ${id} --delay 1d --tag order=A=17 --header trace=t1 --retry-for 3d`);
    }
    const ids = async (flags) => (await json(`tasks --tag order=A=17 ${flags}`)).map(({ id }) => id);
    expect(await ids("--order newest")).toEqual(["tagged-2", "tagged-1"]);
    expect(await ids("--order oldest")).toEqual(["tagged-1", "tagged-2"]);
    expect((await taskberth("tasks describe tagged-1")).stdout).toMatch(
      /retry for 3d, tag order=A=17\nHeaders.*"trace":"t1"/,
    );
    expect((await taskberth("why tagged-1")).stdout).toContain("tasks run-now tagged-1");
    expect((await taskberth("tasks run-now --tag order=A=17 --yes")).status).toBe(0);
    await reaches("tagged-1", "completed");
    await reaches("tagged-2", "completed");
    expect((await taskberth("tasks --tag order")).stderr).toContain("a name and a value");
  });

  it("retries one task with another input", async () => {
    await taskberth("submit main positive 0 --id mended --wait");
    expect((await taskberth("tasks retry --all --input 5")).stderr).toContain("exactly one task id");
    await taskberth("tasks retry mended --input 5 --fresh");
    expect((await json("tasks result mended")).result).toBe(5);
  });
});
