import { readdirSync, readFileSync } from "node:fs";
import { GetQueueUrlCommand, SendMessageCommand } from "@aws-sdk/client-sqs";
import { AccountRootPrincipal, Role } from "aws-cdk-lib/aws-iam";
import { beforeAll, expect, test } from "vitest";
import { checkTopic } from "../../cli/doctor/paging.ts";
import { checkTable } from "../../cli/doctor/table.ts";
import { Taskberth } from "../../infra/index.ts";
import { Connection } from "../../sdk/connection/connection.ts";
import { INTERNALS } from "../../sdk/connection/internals.ts";
import { operatorApi, producerApi, workerApi } from "../../shared/protocol/api.ts";
import { FUNCTIONS, inboxPrefix } from "../../shared/protocol/names.ts";
import { WIRING } from "../../shared/wiring.ts";
import { startPagingServer } from "../deploy/paging-server.ts";
import { allows, arn, covers, deployed, type Statement, useStacks } from "../deploy/template.ts";
import { type Call, simulate, type World } from "../support/world/index.ts";

const { newStack } = useStacks();
const CALLERS = { producer: "grantSubmit", worker: "grantWork", operator: "grantOperate" };
const ROLES = [...FUNCTIONS, ...Object.keys(CALLERS)];

const config = {
  queues: [
    { name: "work", taskEvents: true, metrics: true, partitions: 2 },
    { name: "idle" },
    { name: "impatient", availabilityTimeout: "5s" },
  ],
  schedules: [
    { name: "declared", cron: "* * * * *", queue: "work", activity: "echo" },
    { name: "grouped", cron: "*/5 * * * *", queue: "work", activity: "echo", group: { key: "cron", ordered: true } },
  ],
};
const large = "x".repeat(20_000);
const echo = { queue: "work", activity: "echo", input: large };

async function read(listing) {
  const items = [];
  for await (const item of listing) items.push(item);
  return items;
}

const newWorker = (world: World) =>
  world.worker({
    queues: ["work"],
    activities: {
      async echo(input, ctx) {
        await ctx.progress(input);
        return input;
      },
      talk: (_, ctx) => ctx.step.sleep("nap", "3s").then(() => ctx.emit("word")),
      slow: (_, ctx) => (ctx.run === 1 ? world.sleep("10m", ctx.signal) : null),
      wait: (_, ctx) => ctx.resumeValue ?? ctx.suspend(),
      chain: (_, ctx) => ctx.continueWith({ activity: "echo", input: large }),
      reject: (_, ctx) => ctx.reject("No."),
      split: (_, ctx) =>
        ctx.fork(
          ["slow", "chain", "echo"].map((activity) => ({ activity, input: large })),
          { concurrency: 2, join: { activity: "gather" } },
        ),
      spread: (input, ctx) => ctx.fork([{ activity: "copy", input }]),
      copy: (input) => input,
      gather: async (_, ctx) => (await read(ctx.children())).map(({ state }) => state),
    },
  });

/** Parks, runs, loses a worker, and uses every operation of a producer. */
async function runTasks(world: World, producer) {
  const parked = await producer.submitMany(Array(30).fill(echo));
  await world.sleep("3m");
  const doomed = await newWorker(world);
  await Promise.all(parked.map(({ task }) => task.result()));
  const orphan = await producer.submit({ queue: "work", activity: "slow" });
  await world.sleep("1s");
  doomed.kill();
  const worker = await newWorker(world);
  await orphan.result();

  await producer.call({ ...echo, timeout: "10s" });
  await (await producer.submit({ queue: "work", activity: "chain", delay: "5s" })).result();
  const [slow, waiting, failing] = await Promise.all(
    ["slow", "wait", "reject"].map((activity) => producer.submit({ queue: "work", activity })),
  );
  await world.sleep("1s");
  await slow.cancel();
  await waiting.resume(large);
  await failing.retry();
  await (await producer.submit({ ...echo, delay: "1h", tags: { order: "A-17" } })).runNow();
  await waiting.describe();
  const warm = await producer.submit({ ...echo, node: "gone", affinity: { key: "sdxl", wait: "1s" } });
  await warm.move({ node: null });
  await warm.result();
  await producer.submit({ queue: "idle", activity: "echo", scheduleToStartTimeout: "5s" });
  await producer.submit({ queue: "impatient", activity: "echo" });
  await producer.submit({ ...echo, queue: "undeclared" }).catch(() => {});
  return worker;
}

/** Fills a group's line, operates the group, and joins a unique and a debounced task. */
async function runGroupsAndKeys(world: World, producer, operator) {
  const group = { key: "tenant", concurrency: 1, rateLimit: { perSecond: 1 } };
  await operator.groups.pause(group.key);
  const waiting = await producer.submitMany(Array(3).fill({ ...echo, group }));
  await operator.groups.setLimits(group.key, { concurrency: 1, rateLimit: { perSecond: 0.5 } });
  await operator.groups.describe(group.key);
  await read(operator.groups.list());
  await read(operator.tasks.list({ group: group.key, state: "parked" }));
  await operator.groups.resume(group.key);
  await Promise.all(waiting.map(({ task }) => task.result()));
  await operator.groups.setLimits(group.key, null);

  const ordered = { key: "ledger", ordered: true };
  const slow = await producer.submit({ queue: "work", activity: "slow", group: ordered });
  const next = await producer.submit({ queue: "work", activity: "chain", group: ordered });
  await world.sleep("1s");
  await slow.cancel();
  await next.result();

  for (const keyed of [{ unique: { key: "once" }, delay: "5s" }, { debounce: { key: "burst", window: "5s" } }]) {
    const first = await producer.submit({ ...echo, ...keyed });
    expect(await producer.submit({ ...echo, ...keyed })).toMatchObject({ id: first.id, created: false });
    await first.result();
  }
}

/** Forks, cancels the job while a child runs, retries it to its join, and waits until the fork has been removed. */
async function runJob(world: World, producer, operator) {
  const task = await producer.submit({ queue: "work", activity: "split" });
  await world.until(async () => (await task.describe({ follow: true })).children?.completed === 2);
  await task.cancel();
  await task.retry();
  expect(await task.result()).toEqual(["completed", "completed", "completed"]);
  await read(operator.tasks.list({ root: task.id }));
  await world.until(() => !world.table.dump().some(({ pk }) => /^F[KL]#/.test(pk.S)));
}

/** Sends a payload through the bucket, in a job whose result is that of its children, and deletes the job. */
async function runLargePayload(world: World, producer) {
  const input = "x".repeat(300_000);
  const task = await producer.submit({ queue: "work", activity: "spread", input });
  expect(await task.result()).toEqual([input]);
  await task.delete();
  // These are sent only for an upload that was not taken, and for an input that is the results of children.
  const own = new Connection({ [INTERNALS]: world.internals(world.spawn("producer")) });
  await own.objects("producer", "objects.release", { objects: ["neverUploaded"] });
  const worker = new Connection({ [INTERNALS]: world.internals(world.spawn("worker")) });
  await worker.objects("worker", "objects.release", { objects: ["neverUploaded"] });
  await worker.objects("worker", "objects.children", { children: task.id, total: 1, from: 0 }).catch(() => {});
}

/** Has a worker kept for a large task that requires a label, and a broken worker quarantined and restored. */
async function runFleet(world: World, producer, operator) {
  const serve = (render, offer = {}) =>
    world.worker({ queues: ["work"], concurrency: 2, activities: { render }, ...offer });
  const render = { queue: "work", activity: "render" };
  const healthy = await serve(() => world.sleep("1s"), { labels: { vram: 24 }, resources: { gpu: 2 } });
  await producer.submit({ ...render, needs: { gpu: 1 } });
  const whole = await producer.submit({ ...render, needs: { gpu: 2 }, requires: { vram: { min: 24 } } });
  await world.until(() => world.table.dump().some((item) => item.earmark));
  await whole.result();

  const broken = await serve(() => Promise.reject(new Error("device lost")));
  const tasks = await producer.submitMany(Array(12).fill(render));
  await Promise.all(tasks.map(({ task }) => task.result()));
  expect(await operator.workers.restore(broken.id)).toEqual({ restored: 1 });
  await Promise.all([healthy.stop(), broken.stop()]);
}

async function runSequence(world: World, producer, operator) {
  await operator.sequences.create({ name: "items", queue: "work", activity: "reject" });
  await producer.sequences.append("items", [large, 2]);
  const blocked = () => world.until(async () => (await producer.sequences.describe("items")).blockedAt);
  await operator.sequences.retry("items", await blocked());
  await operator.sequences.skip("items", await blocked());
  await operator.sequences.create({ name: "heights", queue: "work", activity: "echo" });
  await producer.sequences.advance("heights", 3);
  await read(operator.sequences.list());
  await operator.sequences.stop("items", { wait: true });
  await operator.sequences.delete("items");
}

async function runIntake(world: World, operator) {
  const sqs = world.awsClient("sqs", world.spawn("producer"));
  const { QueueUrl } = await sqs.send(new GetQueueUrlCommand({ QueueName: "taskberth-intake" }));
  const send = (body) => sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: JSON.stringify(body) }));
  await operator.drain();
  await send(echo);
  await world.sleep("10s");
  await operator.undrain();
  const keyed = { ...echo, group: { key: "intake", concurrency: 1 }, unique: { key: "intake" } };
  for (const body of [echo, keyed, { ...echo, queue: "idle" }, { nonsense: true }]) await send(body);
  const { id } = await world.until(async () => (await read(operator.intake.list()))[0]);
  await operator.intake.describe(id);
  await operator.intake.replay(id).catch(() => {});
  await operator.intake.delete(id);
}

async function operate(operator, worker) {
  await operator.status();
  await operator.queues.pause("work");
  const task = await operator.schedules
    .put({ name: "made", cron: "0 0 * * *", ...echo })
    .then(() => operator.schedules.trigger("made"));
  await operator.queues.describe("work");
  await operator.queues.history("work");
  await operator.queues.forget("retired");
  await operator.queues.setRateLimit("work", { perSecond: 5 });
  await operator.queues.resume("work");
  await task.result();
  await operator.tasks.retry({ queue: "work", state: "failed" });
  await operator.workers.cordon(worker.id);
  await operator.schedules.pause("made");
  await operator.schedules.describe("made");
  for (const part of ["tasks", "queues", "workers", "events", "schedules"]) await read(operator[part].list());
  await operator.schedules.delete("made");
}

/** Each queue's consumer fails on a message, and hands it back. */
async function failMessages(world: World) {
  for (const queue of ["redrive", "timers"]) world.queues[queue].send("not JSON");
  const end = world.intercept(({ role, service }) =>
    role === "intake" && service === "dynamodb" ? "fail" : undefined,
  );
  world.queues.intake.send(JSON.stringify(echo));
  await world.sleep("10s");
  end();
}

/** What IAM would be asked. A batch of messages is authorized as its single form. */
function needs(call: Call, template): { action: string; resource: string }[] {
  const { service, operation, request } = call;
  const asked = (resources: string[], action = `${service}:${operation}`) =>
    resources.map((resource) => ({ action, resource }));
  switch (service) {
    case "lambda":
      return asked([arn("lambda", `function:${call.functionName}`)], "lambda:InvokeFunction");
    case "events":
      return asked([arn("events", `event-bus/${template.all("Events::EventBus")[0].Name}`)]);
    case "dynamodb": {
      const index = request.IndexName ? `/index/${request.IndexName}` : "";
      return asked([arn("dynamodb", `table/${template.all("DynamoDB::Table")[0].id}${index}`)]);
    }
    case "s3": {
      const bucket = `arn:aws:s3:::${template.all("S3::Bucket")[0].id}`;
      const tellingMissingKey = operation === "GetObject" ? asked([bucket], "s3:ListBucket") : [];
      return [...asked([`${bucket}/${request.Key}`]), ...tellingMissingKey];
    }
    case "sqs": {
      const resource = arn("sqs", request.QueueName ?? request.QueueUrl?.split("/").at(-1) ?? "");
      const tagging = request.tags ? asked([resource], "sqs:TagQueue") : [];
      return [...asked([resource], `sqs:${operation.replace(/Batch$/, "")}`), ...tagging];
    }
  }
}

/** A request by a signed URL is made with the permissions of the function that signed it. */
function authorityOf({ service, role }: Call): string {
  const signers = { producer: "submit", operator: "submit", worker: "census" };
  return (service === "s3" && signers[role]) || role;
}

/** `doctor` reads the rule and the topic, which the world does not have. */
async function doctorNeeds(template) {
  const server = await startPagingServer();
  try {
    await checkTopic(server.examined);
  } finally {
    server.stop();
  }
  // The template's topic has no name yet, so it stands for the one that the rule gave.
  const topic = template.all("Events::Rule")[0].Targets[0].Arn;
  return server.asked.map(({ action, resource }) => ({
    role: "operator",
    action,
    resource: resource === server.state.topicArn ? topic : resource,
  }));
}

let calls: Call[];
let used: { role: string; action: string; resource: string }[];
let policies: Record<string, Statement[]>;

beforeAll(async () => {
  const stack = newStack();
  const taskberth = new Taskberth(stack, "Tasks", { config });
  for (const [role, grant] of Object.entries(CALLERS)) {
    taskberth[grant](new Role(stack, role, { assumedBy: new AccountRootPrincipal() }));
  }
  const template = deployed(stack);
  const roleOf = (role) => template.lambda(`taskberth-${role}`)?.Role ?? role;
  policies = Object.fromEntries(ROLES.map((role) => [role, template.policyOf(roleOf(role))]));

  calls = await simulate({ config }, async (world) => {
    const [producer, operator] = [world.client({ role: "producer" }), world.client({ role: "operator" })];
    await producer.ping("producer");
    await operator.ping("operator");
    await checkTable({
      connection: new Connection({ [INTERNALS]: world.internals(world.spawn("operator")) }),
      once: {},
    });
    world.sqs.create(`${inboxPrefix("taskberth")}strayInbox001`, { visibilityMs: 1000, retentionMs: 1000 });
    const worker = await runTasks(world, producer);
    for (const client of [producer, operator]) {
      await read((await client.submit({ queue: "work", activity: "talk" })).stream());
    }
    await runGroupsAndKeys(world, producer, operator);
    await runJob(world, producer, operator);
    await runLargePayload(world, producer);
    await runFleet(world, producer, operator);
    await runSequence(world, producer, operator);
    await runIntake(world, operator);
    await failMessages(world);
    await operate(operator, worker);
    await worker.stop();
    world.redeploy({ queues: config.queues });
    await world.until(() => world.inboxes.size + world.replyQueues.length === 0, { within: "3h" });
    return world.calls;
  });
  const all = calls.flatMap((call) =>
    needs(call, template).map((need) => JSON.stringify({ role: authorityOf(call), ...need })),
  );
  used = [...new Set(all)].map((need) => JSON.parse(need));
  used.push(...(await doctorNeeds(template)));
});

test.each(ROLES)("every call that %s makes is granted", (role) => {
  const own = used.filter((need) => need.role === role);
  expect(own).not.toEqual([]);
  expect(own.filter(({ action, resource }) => !allows(policies[role], action, resource))).toEqual([]);
});

test("the scenarios send every operation of the protocol", () => {
  const sent = new Set(calls.filter(({ service }) => service === "lambda").map((call) => call.subject));
  const operations = Object.entries({ submit: producerApi, census: workerApi, admin: operatorApi }).flatMap(
    ([id, api]) => Object.keys(api).map((op) => `taskberth-${id} ${op}`),
  );
  expect(operations.filter((operation) => !sent.has(operation))).toEqual([]);
});

test("the scenarios make every kind of AWS call that is in the source", () => {
  const sources = ["shared", "functions", "sdk"].flatMap((folder) =>
    readdirSync(folder, { recursive: true })
      .filter((file) => /\.[jt]s$/.test(file))
      // That function runs only under CloudFormation, and its grants are checked with the construct.
      .filter((file) => `${folder}/${file}` !== "functions/teardown.ts")
      .map((file) => readFileSync(`${folder}/${file}`, "utf8")),
  );
  const commands = new Set(
    sources.flatMap((text) => [...text.matchAll(/new (\w+)Command\(/g)].map(([, name]) => name)),
  );
  const made = new Set(calls.map(({ operation }) => operation));
  expect(commands).toContain("UpdateItem");
  expect([...commands].filter((command) => !made.has(command))).toEqual([]);
});

test("no grant is idle: some holder of each one uses it", () => {
  const usedByLambdaItself = (role, action, resource) =>
    action.startsWith("logs:") ||
    (resource === arn("sqs", `taskberth-${WIRING[role]?.consumes}`) && /Receive|Delete|Attributes/.test(action));
  const holders = new Map<string, string[]>();
  for (const role of ROLES) {
    for (const { Action, Resource } of policies[role]) {
      for (const [action, resource] of Action.flatMap((each) => Resource.map((where) => [each, where]))) {
        const grant = `${action} ${resource}`;
        if (!usedByLambdaItself(role, action, resource)) holders.set(grant, [...(holders.get(grant) ?? []), role]);
      }
    }
  }
  // The functions share their code, and so the grants that all of them hold. Any other must be used by each holder.
  const idle = [...holders].flatMap(([grant, roles]) => {
    const unusedBy = roles.filter(
      (role) => !used.some((need) => need.role === role && covers(grant, `${need.action} ${need.resource}`)),
    );
    const shared = FUNCTIONS.every((id) => roles.includes(id)) && unusedBy.length < roles.length;
    return shared ? [] : unusedBy.map((role) => `${role}: ${grant}`);
  });
  expect(idle).toEqual([]);
});

test("no action is a wildcard", () => {
  const actions = Object.values(policies).flatMap((policy) => policy.flatMap(({ Action }) => Action));
  expect(actions.filter((action) => !/^[a-z0-9]+:[A-Za-z]+$/.test(action))).toEqual([]);
});

test("a caller may invoke only the functions of its role", () => {
  const invokable = (role) =>
    FUNCTIONS.filter((id) =>
      allows(policies[role], "lambda:InvokeFunction", arn("lambda", `function:taskberth-${id}`)),
    );
  expect(Object.keys(CALLERS).map(invokable)).toEqual([["submit"], ["census"], ["submit", "admin"]]);
});
