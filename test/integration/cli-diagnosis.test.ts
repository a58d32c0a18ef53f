import { once } from "node:events";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { type Call, refusal } from "../../infra/local/calls.ts";
import { commandLine } from "../support/cli.ts";
import { type Deployment, deployLocally, startDeployment, until } from "../support/local.ts";

let local: Deployment;
let taskberth: ReturnType<typeof commandLine>;
let isDenied: (call: Call) => boolean = () => false;

beforeAll(async () => {
  local = await startDeployment({
    intercept: async (call, next) =>
      isDenied(call) ? refusal("AccessDeniedException", "Not authorized.", 403) : next(call),
  });
  taskberth = commandLine(local.endpoint);
});
afterAll(() => local.stop());

describe("why", () => {
  const activities = { resize: () => "resized" };
  const because = (line, reason) =>
    until(async () => {
      const { json } = await taskberth(`why ${line} --json`);
      return json.reason === reason && json;
    });

  it("leads with a throttled table, as does status, which then shows nothing in green", async () => {
    let calls = 0;
    const throttled = await deployLocally({
      intercept: async (call, next) =>
        call.service === "dynamodb" && call.caller === "census" && calls++ === 0
          ? refusal("ThrottlingException", "Too fast.")
          : next(call),
    });
    await throttled.worker({ queues: ["render"], activities });
    const ask = commandLine(throttled.endpoint);

    for (const line of ["why --json", "why render --json"]) {
      expect((await ask(line)).json).toMatchObject({ reason: "TABLE_THROTTLED", findings: [{ level: "slow" }] });
    }
    const { stdout } = await ask("status", { tty: true });
    expect(stdout).toMatch(/throttled by DynamoDB.*render.*TABLE_THROTTLED.*warmThroughput/s);
    expect(stdout).toContain("\u001b[33m");
    expect(stdout).not.toContain("\u001b[32m");
  });

  it("tells the story of an activity that was renamed", async () => {
    const old = await local.worker({ queues: ["render"], activities });
    await old.stop();
    for (let each = 0; each < 3; each++) await local.worker({ queues: ["render"], activities: { Resize: () => {} } });
    await taskberth("submit render resize --id photo");
    await because("render", "POLLERS_INCOMPATIBLE");

    for (const line of ["why render", "why photo", "why"]) {
      const { status, stdout } = await taskberth(line);
      expect(status).toBe(0);
      expect(stdout).toContain('3 workers poll "render", but none offers "resize".\n  They offer "Resize".');
      expect(stdout).toMatch(/The last worker that could run it was seen .* ago/);
    }
    expect((await taskberth("status")).stdout).toMatch(/render +POLLERS_INCOMPATIBLE +1 .*taskberth why render/s);
    await until(async () =>
      /DispatchParked.*render/.test((await taskberth("events --queue render --type dispatchparked")).stdout),
    );
  });

  it.each([
    ["a pause", "QUEUE_PAUSED", (client) => client.queues.pause("jobs")],
    ["a limit of zero", "RATE_LIMITED", (client) => client.queues.setRateLimit("jobs", { perSecond: 0 })],
    ["a cordon", "NO_LIVE_POLLERS", (_, id, namespace) => taskberth(`workers cordon ${id} --namespace ${namespace}`)],
  ])("gives the one command that ends %s", async (_, reason, obstruct) => {
    const namespace = reason.toLowerCase();
    const client = local.client({ namespace });
    const worker = await local.worker({ namespace, queues: ["jobs"], activities });
    await obstruct(client, worker.id, namespace);
    const task = await client.submit({ queue: "jobs", activity: "resize" });

    const { findings } = await because(`jobs --namespace ${namespace}`, reason);
    expect((await taskberth(findings[0].remedies[0].command.split(" ").slice(2))).status).toBe(0);
    expect(await task.result()).toBe("resized");
  });

  it("explains a queue at its own limit, as do status and queue describe", async () => {
    const capped = await deployLocally({ config: { queues: [{ name: "vendor", concurrency: 2 }] } });
    const run = commandLine(capped.endpoint);
    await capped.worker({ queues: ["vendor"], activities: { hold: (_, { signal }) => once(signal, "abort") } });
    for (const id of ["a", "b", "c"]) await run(`submit vendor hold --id ${id}`);
    await until(async () => /^vendor +QUEUE_AT_LIMIT +1 .* 2\/2 /m.test((await run("status")).stdout));

    for (const line of ["why vendor", "why c", "why", "queue describe vendor"]) {
      expect((await run(line)).stdout).toMatch(/HELD +QUEUE_AT_LIMIT.*lets "vendor" run 2 tasks at once/s);
    }
    expect((await run("queue describe vendor")).stdout).toMatch(/Concurrency:? +2 tasks at once/);
    const [{ remedies }] = (await run("why c --json")).json.findings;
    const holders = await run([...remedies[0].command.split(" ").slice(2), "--json"]);
    expect(holders.json.map(({ id }) => id)).toEqual(["a", "b"]);
  });

  it("finds a stuck queue in another namespace, and gives commands that reach it", async () => {
    await taskberth("submit invoices send --namespace shop");
    expect((await taskberth("why")).stdout).toMatch(
      /in the namespace "shop"\n.*"invoices"[\s\S]*--queue invoices .*--namespace shop/,
    );
    expect((await taskberth("why --namespace default")).stdout).not.toContain("invoices");
    expect((await taskberth("status")).stdout).toMatch(/also covers .*"shop"/);
  });

  it("finds a failed task in a namespace where nothing is declared or parked", async () => {
    const namespace = "quiet";
    await local.worker({ namespace, queues: ["q"], activities: { bad: (_input, ctx) => ctx.reject("no") } });
    await expect(
      (await local.client({ namespace }).submit({ queue: "q", activity: "bad" })).result(),
    ).rejects.toThrow();
    expect((await taskberth("why --json")).json.findings).toContainEqual(expect.objectContaining({ namespace }));
  });

  it("takes an id that cannot be one for bad input", async () => {
    expect((await taskberth(["tasks", "result", " x"])).status).toBe(2);
  });

  it("follows a task to where it was continued", async () => {
    await local.worker({
      queues: ["chain"],
      activities: { first: (_, ctx) => ctx.continueWith({ activity: "second" }) },
    });
    await taskberth("submit chain first --id head");
    expect((await because("head", "POLLERS_INCOMPATIBLE")).summary).toMatch(
      /"head" was continued.*does not offer "second"/,
    );
  });

  it("says so when all is well, and lists the workers", async () => {
    const { id } = await local.worker({ queues: ["calm"], activities, concurrency: 4, node: "rack-1" });
    expect((await taskberth("why calm")).stdout).toBe(
      'Nothing is waiting on "calm". It has 1 worker, and 0 tasks running.\n',
    );
    expect((await taskberth("workers --queue calm")).stdout).toMatch(
      new RegExp(`^WORKER.*\n${id} +\\w+ +rack-1 +0/4 .*\n$`),
    );
  });

  it("tells of an activity that most workers keep failing, while its tasks have attempts left", async () => {
    const post = () => Promise.reject(new Error("Locked."));
    const fail = async (tasks: number) => {
      const retry = { maxAttempts: 2, initialDelay: "1h", maxDelay: "1h" };
      for (let each = 0; each < tasks; each++) {
        const task = await local.client().submit({ queue: "ledger", activity: "post", retry });
        await until(async () => (await task.describe()).state === "delayed");
      }
    };
    const reasons = async () => (await taskberth("why ledger --json")).json.findings.map(({ reason }) => reason);
    await local.worker({ queues: ["ledger"], activities: { post } });
    await fail(9);
    expect(await reasons()).toEqual(["RETRYING"]);

    await fail(1);
    const {
      findings: [{ facts }],
    } = await because("ledger", "ACTIVITY_FAILING");
    expect(facts).toEqual([
      "Its only worker has failed at least 10 runs with no success since.",
      expect.stringContaining('"Locked."'),
    ]);

    await local.worker({ queues: ["ledger"], activities: { post() {} } });
    expect(await reasons()).toEqual(["RETRYING"]);
  });

  it("suggests the nearest queue for a name that is nothing", async () => {
    await local.worker({ queues: ["thumbnails"], activities });
    expect(await taskberth("why thumbnials")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('The nearest queue is "thumbnails"'),
    });
  });
});

describe("doctor", () => {
  async function doctor(denies: (call: Call) => boolean, flags = "") {
    isDenied = (call) => call.caller === "outside" && denies(call);
    const { status, json } = await taskberth(`doctor --json ${flags}`.trim()).finally(() => {
      isDenied = () => false;
    });
    const { checks, missing } = json.error?.details ?? json;
    return { status, missing, checks: Object.fromEntries(checks.map(({ check, status }) => [check, status])) };
  }

  it("runs real tasks on a healthy deployment, and leaves no worker behind", async () => {
    const { status, stdout } = await taskberth("doctor");
    expect({ status, passed: stdout.match(/^ok /gm)?.length }).toEqual({ status: 0, passed: 10 });
    expect(stdout).toContain("10 checks passed, and 3 could not be made.");
    expect((await taskberth("tasks --namespace taskberth-doctor --state completed --json")).json).toHaveLength(2);
    expect((await taskberth("workers --namespace taskberth-doctor --json")).json).toEqual([]);
  });

  it("names a function that may not be invoked, and skips what depends on it", async () => {
    expect(await doctor(({ input }) => input.FunctionName?.startsWith("taskberth-census"))).toMatchObject({
      status: 1,
      missing: ["lambda:InvokeFunction on the function taskberth-census"],
      checks: { producer: "ok", worker: "failed", sweep: "ok", inbox: "skipped", "round-trip": "skipped" },
    });
  });

  it("names a missing permission on the inbox, and checks one role alone", async () => {
    expect(await doctor(({ action }) => action === "ReceiveMessage", "--role worker")).toEqual({
      status: 1,
      missing: ["sqs:ReceiveMessage on a worker's inbox"],
      checks: { worker: "ok", inbox: "failed", "worker-bucket": "ok" },
    });
  });

  it.each(["ReceiveMessage", "DeleteMessageBatch"])("warns that a producer without %s will poll", async (denied) => {
    expect(await doctor(({ action }) => action === denied, "--role producer")).toMatchObject({
      status: 0,
      checks: { producer: "ok", replies: "warning" },
    });
  });

  it("fails where S3 refuses this machine, though small tasks run", async () => {
    expect(await doctor(({ service }) => service === "s3")).toMatchObject({
      status: 1,
      checks: { "producer-bucket": "failed", "worker-bucket": "failed", "round-trip": "ok" },
    });
  });

  it("skips S3 for a caller who may not upload", async () => {
    const isUpload = ({ input }: Call) => String(input.Payload).includes('"objects.upload"');
    expect(await doctor(isUpload, "--role producer")).toMatchObject({
      status: 0,
      checks: { "producer-bucket": "skipped" },
    });
  });

  it("notices that a worker could receive messages but not delete them", async () => {
    const { status, missing } = await doctor(({ action }) => action.startsWith("DeleteMessage"), "--role worker");
    expect({ status, missing }).toEqual({ status: 1, missing: ["sqs:DeleteMessage on a worker's inbox"] });
  });
});
