import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Client, Worker } from "../../sdk/index.ts";
import { FUNCTIONS, functionName } from "../../shared/protocol/names.ts";
import { launch, type Program } from "../support/processes.ts";
import { startMoto } from "./moto.ts";
import { ROOT, run } from "./programs.ts";
import { replacements } from "./replacements.ts";

/** The commit of 0.2.0. */
const LAST_RELEASE = "f16b921";
const deployment = "media";
const KEEPING_STATE = ["AWS::DynamoDB::Table", "AWS::SQS::Queue", "AWS::Events::EventBus", "AWS::SNS::Topic"];
/** With this many permits held, the last release keeps some of them apart from the group's own item. */
const group = { key: "tenant", concurrency: 14 };
const members = Array.from({ length: group.concurrency + 3 }, (_, index) => `member-${index}`);

let moto: Awaited<ReturnType<typeof startMoto>>;
let checkout: string;
let assemblies: { old: string; current: string };
let program: Program<{ workers: string[]; states: string[] }>;
let client: Client;

/** The last release from the repository's history, with the dependencies that it was released with. */
async function checkOutLastRelease(folder: string): Promise<string> {
  const [archive, target] = [join(folder, "last-release.tar"), join(folder, "last-release")];
  await run("git", ["archive", "--output", archive, LAST_RELEASE]).catch((cause) => {
    throw new Error(`This test needs commit ${LAST_RELEASE}. In a shallow clone, run "git fetch --unshallow".`, {
      cause,
    });
  });
  mkdirSync(target);
  await run("tar", ["-xf", archive, "-C", target]);
  await run("npm", ["ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"], {
    cwd: target,
  });
  return target;
}

/** Builds the app of a checkout's cdk.json, and gives the folder of its template and code. */
async function synthesize(cwd: string, name: string): Promise<string> {
  const output = join(moto.folder, name);
  const args = ["synth", "--quiet", "--no-notices", "-c", `deployment=${deployment}`, "--output", output];
  await run(join(cwd, "node_modules/.bin/cdk"), args, { cwd, env: moto.env });
  return output;
}

const templateOf = (assembly: string) =>
  JSON.parse(readFileSync(join(assembly, `${deployment}.template.json`), "utf8"));

/** A queue that is made again under its name has its old id, so its time of creation is read as well. */
async function identities() {
  const { StackResources } = await moto.aws("cloudformation", "describe_stack_resources", { StackName: deployment });
  const kept = StackResources.filter(({ ResourceType }) => KEEPING_STATE.includes(ResourceType));
  const { QueueUrls } = await moto.aws("sqs", "list_queues", { QueueNamePrefix: deployment });
  const createdAt = {};
  for (const QueueUrl of QueueUrls) {
    const request = { QueueUrl, AttributeNames: ["CreatedTimestamp"] };
    createdAt[QueueUrl] = (await moto.aws("sqs", "get_queue_attributes", request)).Attributes.CreatedTimestamp;
  }
  return { ids: Object.fromEntries(kept.map((each) => [each.LogicalResourceId, each.PhysicalResourceId])), createdAt };
}

async function codeDigests(): Promise<string[]> {
  const { Functions } = await moto.aws("lambda", "list_functions");
  return FUNCTIONS.map((id) => Functions.find((each) => each.FunctionName === functionName(deployment, id)).CodeSha256);
}

beforeAll(async () => {
  moto = await startMoto();
  await moto.bootstrap();
  checkout = await checkOutLastRelease(moto.folder);
  assemblies = { old: await synthesize(checkout, "old"), current: await synthesize(ROOT, "current") };
  client = new Client({ deployment });
});

afterAll(async () => {
  await program?.kill();
  await client?.close();
  await moto?.stop();
});

test("by AWS's schemas, CloudFormation replaces nothing", async () => {
  const [old, current] = [templateOf(assemblies.old), templateOf(assemblies.current)];
  expect(await replacements(old, current)).toEqual([]);
});

test("that comparison would notice a table, a queue or a bus being replaced", async () => {
  const [old, changed] = [templateOf(assemblies.old), templateOf(assemblies.old)];
  const first = (type: string) => Object.keys(old.Resources).find((id) => old.Resources[id].Type === `AWS::${type}`);
  changed.Resources[first("DynamoDB::Table")].Properties.KeySchema.pop();
  changed.Resources[first("SQS::Queue")].Properties.QueueName = "another";
  delete changed.Resources[first("Events::EventBus")];
  expect((await replacements(old, changed)).sort()).toEqual([
    "AWS::DynamoDB::Table /properties/KeySchema",
    "AWS::Events::EventBus removed",
    "AWS::SQS::Queue /properties/QueueName",
  ]);
});

// Each step starts where the last one ended.
describe("a stack of the last release on moto", () => {
  const resultOf = (id: string) => client.task(id).result({ timeout: "3m" });

  test("updates with work in flight, and keeps its table, queues, inboxes, bus and topic", async () => {
    await moto.deploy("--app", assemblies.old);
    const oldCode = await codeDigests();
    program = launch(new URL("last-release-program.ts", import.meta.url), { checkout, deployment, group, members });
    expect((await program.ready).states).toEqual(["running", "suspended", "parked", "parked", "delayed", "delayed"]);
    const before = await identities();
    expect([Object.keys(before.ids).length, Object.keys(before.createdAt).length]).toEqual([9, 8]);

    await moto.deploy("--app", assemblies.current);

    expect((await codeDigests()).filter((digest) => oldCode.includes(digest))).toEqual([]);
    expect(await identities()).toEqual(before);
    expect(await client.task("running").describe()).toMatchObject({ state: "running" });
    expect(await client.task("behind").describe()).toMatchObject({ state: "parked", reason: "POLLERS_AT_CAPACITY" });
  });

  test("its full group keeps every permit and its line, and a new task joins the end of that", async () => {
    const id = "newcomer";
    const newcomer = await client.submit({ id, queue: "bulk", activity: "member", input: id.repeat(100), group });
    expect(await newcomer.describe()).toMatchObject({ state: "parked", reason: "GROUP_AT_LIMIT" });
    const { holders, ...described } = await client.groups.describe(group.key);
    expect(described).toMatchObject({ permits: group.concurrency, running: group.concurrency, waiting: 4 });
    expect(holders.sort()).toEqual(members.slice(0, group.concurrency).sort());
  });

  test("its fork still counts the child that had ended", async () => {
    expect(await client.task("job").describe()).toMatchObject({
      state: "suspended",
      children: { total: 4, completed: 1 },
    });
  });

  test("its workers, never restarted, run the old tasks and the new ones, each once", async () => {
    await client.submit({ id: "new", queue: "render", activity: "echo", input: "new".repeat(100) });
    await program.ask("finish");
    const ids = ["behind", "delayed", "new", "running", "newcomer", ...members];
    for (const id of ids) expect(await resultOf(id)).toBe(id.repeat(100));
    const parts = ["early", "left", "right", "unborn"];
    expect(await resultOf("job")).toEqual(parts);
    expect((await program.ask("runs")).sort()).toEqual([...ids, "split", ...parts, "join"].sort());
    const workers = [];
    for await (const { id } of client.workers.list()) workers.push(id);
    expect(workers.sort()).toEqual((await program.ready).workers.sort());
  });

  test("its group never ran more than its limit, and has every permit back", async () => {
    expect(await program.ask("mostInGroup")).toBe(group.concurrency);
    await expect
      .poll(() => client.groups.describe(group.key), { timeout: 20_000 })
      .toMatchObject({ permits: 0, waiting: 0 });
  });

  test("a new worker runs what nobody served, and a far task goes on waiting", async () => {
    const worker = new Worker({
      deployment,
      queues: ["encode"],
      activities: { echo: (input) => input },
      logger: false,
    });
    await worker.start();
    expect(await resultOf("unserved").finally(() => worker.stop())).toBe("unserved".repeat(100));
    expect(await client.task("tomorrow").describe()).toMatchObject({ state: "delayed" });
  });

  test("a large payload waits for a new worker, and passes through the bucket that the update added", async () => {
    const input = "large".repeat(100_000);
    const task = await client.submit({ queue: "render", activity: "echo", input });
    expect(await task.describe()).toMatchObject({ state: "parked" });
    const worker = new Worker({ deployment, queues: ["render"], activities: { echo: (text) => text }, logger: false });
    await worker.start();
    expect(await resultOf(task.id).finally(() => worker.stop())).toBe(input);
    expect(await program.ask("runs")).not.toContain(task.id);
  });

  test("no function has logged an error", () => {
    const lines = moto.output().map((line) => JSON.parse(line));
    expect(lines).not.toEqual([]);
    expect(lines.filter(({ level }) => level === "ERROR")).toEqual([]);
  });
});
