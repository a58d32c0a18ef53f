import { InvokeCommand } from "@aws-sdk/client-lambda";
import { Stack } from "aws-cdk-lib";
import { AccountRootPrincipal, Role } from "aws-cdk-lib/aws-iam";
import { beforeAll, describe, expect, test } from "vitest";
import { Taskberth } from "../../infra/index.ts";
import { Connection } from "../../sdk/connection/connection.ts";
import { INTERNALS } from "../../sdk/connection/internals.ts";
import { operatorApi, producerApi, workerApi } from "../../shared/protocol/api.ts";
import { allows, arn, deployed, ENV, type Statement, useStacks } from "../deploy/template.ts";
import { type Call, simulate, type World } from "../support/world/index.ts";

const { newStack } = useStacks();

/** Whatever belongs to the other team has one of these words in it, apart from the names that both teams use. */
const THEIRS = /ml2|secret/;
const config = {
  workerLease: "1h",
  queues: [
    { name: "work", namespace: "ml" },
    { name: "work", namespace: "ml2" },
    { name: "secret-queue", namespace: "ml2" },
  ],
};

const FUNCTION_OF = { producer: "submit", worker: "census", operator: "admin" };
const APIS = { producer: producerApi, worker: workerApi, operator: operatorApi };

const job = { queue: "work", activity: "job" };
const requestId = "request00001";
const name = "shared-name";
const id = "running";
const object = "object000001";

type Run = { worker: string; token: string };
const reading = (args = {}) => ({ args, isRead: true, isWide: false });
const changing = (args = {}) => ({ args, isRead: false, isWide: false });
const wide = (example: ReturnType<typeof reading>) => ({ ...example, isWide: true });

const objectExamples = {
  "objects.upload": changing({ object, size: 1, sha256: `${"A".repeat(43)}=` }),
  "objects.download": reading({ object }),
  "objects.release": changing({ objects: [object] }),
  "objects.children": reading({ children: id, total: 1, from: 0 }),
};

/** An example of each operation, and what the manual says that it is. */
const examplesFor = ({ worker, token }: Run) => ({
  producer: {
    ping: changing(),
    submit: changing({ tasks: [job] }),
    request: changing({ requestId, kind: "call", ...job, timeout: "1h" }),
    results: reading({ ids: [id, "completed"] }),
    listen: changing({ listener: requestId }),
    subscribe: changing({ listener: requestId, waits: [{ id, ticket: requestId }], greet: true }),
    stream: reading({ id }),
    describe: reading({ id, follow: true, upcoming: true }),
    cancel: changing({ id: "delayed" }),
    resume: changing({ id, requestId }),
    retry: changing({ id: "delayed", requestId }),
    runNow: changing({ id: "delayed", requestId }),
    move: changing({ id: "delayed", priority: 1 }),
    delete: changing({ id: "delayed" }),
    ...objectExamples,
    "sequences.append": changing({ name, requestId, inputs: [1] }),
    "sequences.advance": changing({ name, head: 5 }),
    "sequences.describe": reading({ name }),
  },
  worker: {
    ping: changing(),
    register: changing({ worker, queues: ["work"], activities: ["job"], concurrency: 1 }),
    progress: changing({ worker, token, taskId: id, details: 1, extendBy: "2h" }),
    emit: changing({ worker, token, taskId: id, batch: 0, chunks: [1] }),
    step: changing({ worker, token, taskId: id, name: "a", result: 1 }),
    steps: changing({ worker, token, taskId: id }),
    children: changing({ worker, token, taskId: id, from: 0 }),
    report: changing({ worker, outcomes: [{ token, taskId: id, outcome: { type: "completed" } }] }),
    deregister: changing({ worker }),
    ...objectExamples,
  },
  operator: {
    ping: changing(),
    status: reading(),
    drain: wide(changing({ draining: false })),
    "table.describe": wide(reading()),
    "tasks.list": reading({ filter: {} }),
    "queues.list": reading(),
    "queues.describe": reading({ name: "work" }),
    "queues.history": reading({ name: "work" }),
    "queues.forget": changing({ name: "retired" }),
    "queues.pause": changing({ name: "work", paused: true }),
    "queues.limit": changing({ name: "work", rateLimit: { perSecond: 1 } }),
    "workers.list": reading(),
    "workers.cordon": changing({ id: worker, cordoned: true }),
    "workers.restore": changing({ id: worker }),
    "groups.list": reading(),
    "groups.describe": reading({ key: name }),
    "groups.pause": changing({ key: name, paused: false }),
    "groups.limit": changing({ key: name, limits: { concurrency: 2 } }),
    "events.list": reading(),
    "schedules.list": reading(),
    "schedules.describe": reading({ name }),
    "schedules.pause": changing({ name, paused: true }),
    "schedules.trigger": changing({ name, requestId }),
    "schedules.delete": changing({ name }),
    "schedules.put": changing({ name, cron: "0 0 1 1 *", ...job }),
    "sequences.list": reading(),
    "sequences.stop": changing({ name, stopped: true }),
    "sequences.retry": changing({ name, index: 1, requestId }),
    "sequences.skip": changing({ name, index: 1, requestId }),
    "sequences.delete": changing({ name }),
    "sequences.create": changing({ name, ...job }),
    "intake.list": wide(reading()),
    "intake.describe": wide(reading({ id: "message" })),
    "intake.replay": wide(changing({ id: "message" })),
    "intake.delete": wide(changing({ id: "message" })),
  },
});

/** One row for each operation of the protocol. One without an example fails every test here. */
function operationsFor(run: Run) {
  return Object.entries(APIS).flatMap(([role, api]) =>
    Object.keys(api).map((op) => {
      const example = examplesFor(run)[role][op];
      if (!example) throw new Error(`Add an example of the ${role} operation ${op} to this file.`);
      return { role, op, title: `${role} ${op}`, ...example };
    }),
  );
}

const METHODS = {
  grantSubmit: ({ role }) => role === "producer",
  grantWork: ({ role }) => role === "worker",
  grantOperate: ({ role }) => role !== "worker",
  grantRead: ({ role, isRead }) => role !== "worker" && isRead,
};
const GRANTS = Object.keys(METHODS).flatMap((method) => [
  { method, namespace: undefined, holder: `${method}Whole` },
  { method, namespace: "ml", holder: `${method}Ml` },
]);

let policies: Record<string, Statement[]>;
let importedPolicies: Record<string, Statement[]>;
/** Every function and alias of the stack, as Invoke names them. */
let invokable: string[];

beforeAll(() => {
  const own = newStack();
  const other = new Stack(own.node.root, "Other", { env: ENV });
  const grantors = new Map([
    [own, new Taskberth(own, "Tasks", { config })],
    [other, Taskberth.fromDeploymentName(other, "Tasks", "taskberth")],
  ]);
  for (const [stack, grantor] of grantors) {
    for (const { method, namespace, holder } of GRANTS) {
      grantor[method](new Role(stack, holder, { assumedBy: new AccountRootPrincipal() }), { namespace });
    }
  }
  const policiesIn = (template) => Object.fromEntries(GRANTS.map(({ holder }) => [holder, template.policyOf(holder)]));
  const template = deployed(own);
  policies = policiesIn(template);
  importedPolicies = policiesIn(deployed(other));
  invokable = [
    ...template.all("Lambda::Function").flatMap(({ FunctionName }) => FunctionName ?? []),
    ...template.all("Lambda::Alias").map(({ FunctionName, Name }) => `${FunctionName}:${Name}`),
  ];
});

const mayInvoke = (holder: string, target: string) =>
  allows(policies[holder], "lambda:InvokeFunction", arn("lambda", `function:${target}`));

/** IAM, as the holder's synthesized policy has it. */
const policyOf = (holder: string) => (call: Call) =>
  call.service === "lambda"
    ? mayInvoke(holder, call.functionName)
    : allows(policies[holder], `sqs:${call.operation.replace(/Batch$/, "")}`, arn("sqs", call.subject));

const connect = (world: World, namespace: string, holder?: string) =>
  new Connection({ namespace, [INTERNALS]: world.internals(world.spawn("operator", holder && policyOf(holder))) });

/** Sends a request by every name of its function that the holder may invoke, as a program without an SDK could. */
async function answersTo(world: World, holder: string, { role, op, args }, namespace: string) {
  const lambda = world.awsClient("lambda", world.spawn("operator"));
  const names = invokable.filter((each) => each.startsWith(`taskberth-${FUNCTION_OF[role]}`));
  const answers = [];
  for (const FunctionName of names.filter((each) => mayInvoke(holder, each))) {
    const Payload = JSON.stringify({ v: 1, op, namespace, args });
    const response = await lambda.send(new InvokeCommand({ FunctionName, Payload }));
    answers.push(JSON.parse(response.Payload.transformToString()));
  }
  return answers;
}

/** Gives a namespace some of everything, with `word` in each thing's input or name. Its worker sends no heartbeats. */
async function populate(world: World, namespace: string, word: string): Promise<Run> {
  const client = world.client({ namespace });
  const worker = `workerOf${namespace}0000`;
  const own = { ...job, input: word };
  await connect(world, namespace).worker("register", { worker, queues: ["work"], activities: ["job"], concurrency: 1 });
  await client.submit({ ...own, id });
  await client.submit({ ...own, id: "delayed", delay: "1d" });
  await client.submit({ ...own, id: `${word}-parked`, activity: `${word}-unserved` });
  await client.groups.pause(name);
  await client.submit({ ...own, group: { key: name, concurrency: 1 } });
  await client.schedules.put({ name, cron: "0 0 1 1 *", ...own });
  await client.sequences.create({ name, queue: "work", activity: word });
  await world.sleep("10s");
  const { status } = JSON.parse(world.table.items().find(({ pk }) => pk === `T#${namespace}#${id}`).doc);
  return { worker, token: status.token };
}

/** The items that the functions which callers invoke change from now on, each before and after. */
function watchChanges(world: World): string[] {
  const changes: string[] = [];
  world.table.watchers.add((before, after, call) => {
    if (Object.values(FUNCTION_OF).includes(call?.role)) changes.push(JSON.stringify([before, after]));
  });
  return changes;
}

describe.each(GRANTS)("$method for the namespace $namespace", ({ method, namespace: granted, holder }) => {
  const isAllowed = (operation, namespace: string) =>
    METHODS[method](operation) && (granted === undefined || (namespace === granted && !operation.isWide));

  test.each(["ml", "ml2"])("allows in %s the operations that it should, and no others", (namespace) =>
    simulate({ config }, async (world) => {
      const connection = connect(world, namespace, holder);
      for (const operation of operationsFor(await populate(world, namespace, "own"))) {
        const { role, op, args, title } = operation;
        const codes = (await answersTo(world, holder, operation, namespace)).map(({ error }) => error?.code);
        const refusal = await connection[role](op, args).then(
          () => undefined,
          (error) => (error.code === "ACCESS_DENIED" ? error : undefined),
        );
        const outcome = { byAnyName: codes.some((code) => code !== "ACCESS_DENIED"), bySdk: refusal === undefined };
        const expected = isAllowed(operation, namespace);
        expect(outcome, title).toEqual({ byAnyName: expected, bySdk: expected });
        if (expected) continue;
        const lacking = { producer: "grantSubmit()", worker: "grantWork()", operator: "grantOperate()" }[role];
        expect(refusal.message, title).toContain(lacking);
        expect(refusal.message, title).toContain(operation.isWide ? "whole deployment" : `"${namespace}"`);
      }
    }),
  );

  test("has nothing on S3", () => {
    expect(policies[holder].flatMap(({ Action }) => Action).filter((action) => /^s3:/.test(action))).toEqual([]);
  });

  test("is the same through fromDeploymentName, but for the topic's name", () => {
    const withoutTopic = (policy: Statement[]) => policy.filter(({ Action }) => !Action[0].startsWith("sns:"));
    expect(withoutTopic(policies[holder])).not.toEqual([]);
    expect(withoutTopic(importedPolicies[holder])).toEqual(withoutTopic(policies[holder]));
  });

  test("reaches the intake queue and the inboxes that it should, and invokes only what exists", () =>
    simulate({ config }, async (world) => {
      await Promise.all(["ml", "ml2"].map((namespace) => populate(world, namespace, "own")));
      const may = (action: string, queue: string) => allows(policies[holder], action, arn("sqs", queue));
      const mayRead = (namespace: string) =>
        may("sqs:ReceiveMessage", world.inboxes.get(`workerOf${namespace}0000`).url.split("/").at(-1));
      expect({ intake: may("sqs:SendMessage", "taskberth-intake"), ml: mayRead("ml"), ml2: mayRead("ml2") }).toEqual({
        intake: method === "grantSubmit" && !granted,
        ml: method === "grantWork",
        ml2: method === "grantWork" && !granted,
      });
      const functions = policies[holder].flatMap(({ Resource }) => Resource).filter((each) => /:lambda:/.test(each));
      expect(invokable).toEqual(expect.arrayContaining(functions.map((each) => each.split(":function:")[1])));
    }));
});

test("no operation that grantRead allows writes to the table", () =>
  simulate({ config }, async (world) => {
    const operations = operationsFor(await populate(world, "ml", "own"));
    const changes = watchChanges(world);
    for (const operation of operations) await answersTo(world, "grantReadWhole", operation, "ml");
    expect(changes).toEqual([]);
    await answersTo(world, "grantSubmitWhole", { role: "producer", op: "submit", args: { tasks: [job] } }, "ml");
    expect(changes).not.toEqual([]);
  }));

describe("in its own namespace, with the other team's names, ids and tokens", () => {
  const holders = GRANTS.filter(({ namespace }) => namespace).map(({ holder }) => holder);

  test.each(holders)("%s sees and changes nothing of that team's", (holder) =>
    simulate({ config }, async (world) => {
      const theirs = await populate(world, "ml2", "secret");
      await populate(world, "ml", "own");
      const changes = watchChanges(world);
      const answers = [];
      for (const operation of operationsFor(theirs)) answers.push(...(await answersTo(world, holder, operation, "ml")));
      // An error may repeat the id that its caller gave.
      const said = JSON.stringify(answers).replaceAll(theirs.worker, "");
      expect(answers.filter(({ ok }) => ok)).not.toEqual([]);
      expect(said).not.toMatch(THEIRS);
      expect(changes.filter((change) => THEIRS.test(change))).toEqual([]);
    }),
  );

  test("no cursor leads a listing into the other team's", () =>
    simulate({ config }, async (world) => {
      await populate(world, "ml2", "secret");
      const listings = operationsFor(await populate(world, "ml", "own")).filter(({ op }) => op.endsWith(".list"));
      const filters = [{}, { state: "parked" }, { state: "running" }, { root: id }, { order: "oldest" }];
      const places = ["0", "zzzzzzzzzzzz", "ml2#", "#", "~", "\uffff"];
      const cursors = [...places, ...places.map((place) => JSON.stringify([place, place]))];
      const answers = [];
      for (const listing of listings) {
        for (const args of listing.op === "tasks.list" ? filters.map((filter) => ({ filter })) : [{}]) {
          for (const cursor of cursors) {
            answers.push(...(await answersTo(world, "grantReadMl", { ...listing, args: { ...args, cursor } }, "ml")));
          }
        }
      }
      const items = answers.flatMap(({ value }) => value?.items ?? []);
      expect(items).not.toEqual([]);
      expect(JSON.stringify(items)).not.toMatch(THEIRS);
    }));
});

describe("programs that have only a namespace and its grants", () => {
  const serve = (world: World, activities) =>
    world.worker({ namespace: "ml", queues: ["work"], activities, policy: policyOf("grantWorkMl") });
  const producer = (world: World, namespace = "ml") => world.client({ namespace, policy: policyOf("grantSubmitMl") });

  test("run a job, and are denied once for each name that they lack", () =>
    simulate({ config }, async (world) => {
      const worker = await serve(world, {
        job: (_, ctx) => ctx.fork([{ activity: "half", input: 8 }], { join: { activity: "sum" } }),
        half: (input, ctx) => ctx.progress("halving").then(() => input / 2),
        async sum(_, ctx) {
          for await (const { result } of ctx.children()) return result;
        },
      });
      const client = producer(world);
      for (const _ of [1, 2]) expect(await (await client.submit(job)).result()).toBe(4);
      await worker.stop();
      const denied = world.calls.filter(({ error }) => error === "AccessDeniedException");
      expect(denied.map(({ functionName }) => functionName)).toEqual([
        "taskberth-census",
        "taskberth-submit",
        "taskberth-submit:read",
      ]);
      expect(world.inboxes.size).toBe(0);
    }));

  test.each([
    ["ml", ["ml", "ml2", "ml"]],
    ["ml", ["ml2", "ml", "ml2"]],
    ["default", ["default", "ml", "ml2"]],
    ["ml", [...Array(500).fill("ml2"), "ml"]],
  ])("in %s, have only their own entries of a mixed submit accepted (%#)", (own, namespaces) =>
    simulate({ config }, async (world) => {
      const answers = await producer(world, own).submitMany(namespaces.map((namespace) => ({ ...job, namespace })));
      const expected = namespaces.map((namespace) =>
        namespace === "ml"
          ? { ok: true, task: { namespace } }
          : { error: { code: "ACCESS_DENIED", message: expect.stringContaining(`namespace "${namespace}"`) } },
      );
      expect(answers).toMatchObject(expected);
      expect(world.table.items().filter(({ pk }) => /#(ml2|default)#/.test(pk))).toEqual([]);
    }),
  );

  test.each([
    ["continuation", (ctx, step) => ctx.continueWith(step)],
    ["child", (ctx, step) => ctx.fork([step])],
    ["join", (ctx, step) => ctx.fork([], { join: step })],
  ])("cannot start a %s in another namespace", (_name, start) =>
    simulate({ config }, async (world) => {
      const { worker, token } = await populate(world, "ml", "own");
      const outcome = start(
        {
          continueWith: (request) => ({ type: "continued", request }),
          fork: (children, options) => ({ type: "forked", children, ...options }),
        },
        { activity: "job", namespace: "ml2" },
      );
      await connect(world, "ml", "grantWorkMl").worker("report", {
        worker,
        outcomes: [{ token, taskId: id, outcome }],
      });
      await expect(producer(world).task(id).result()).rejects.toMatchObject({ code: "INVALID_REQUEST" });
      expect(world.table.items().filter(({ pk }) => THEIRS.test(pk))).toEqual([]);
    }),
  );

  test("are told of no other namespace's queue, where their own declares none", () =>
    simulate({ config: { queues: [{ name: "secret-queue", namespace: "ml2" }] } }, async (world) => {
      const refusal = await producer(world)
        .submit(job)
        .catch((error) => error.toJSON());
      expect(refusal).toMatchObject({ details: { reason: "NO_QUEUE_DECLARATION" } });
      await expect(world.client({ namespace: "ml" }).submit(job)).rejects.toThrow('"secret-queue", in namespace "ml2"');

      await serve(world, { job: (_, ctx) => ctx.continueWith({ activity: "job", queue: "typo" }) });
      const task = await producer(world).submit(job);
      await world.sleep("5m");
      const described = await task.describe({ follow: true });
      expect(described.reason).toBe("NO_QUEUE_DECLARATION");
      expect(world.events).not.toEqual([]);
      expect(JSON.stringify([refusal, described, world.events])).not.toMatch(THEIRS);
    }));

  test("cannot learn whether another team's expired worker was cordoned", () =>
    simulate({ config: { ...config, workerLease: "30s" } }, async (world) => {
      const { worker } = await populate(world, "ml2", "secret");
      await world.client({ namespace: "ml2" }).workers.cordon(worker);
      await world.until(() => world.inboxes.size === 0);
      await world.sleep("1m");
      world.functions.recycle();
      const report = (connection: Connection) => connection.worker("report", { worker });
      await expect(report(connect(world, "ml", "grantWorkMl"))).rejects.toMatchObject({ code: "ACCESS_DENIED" });
      expect(await report(connect(world, "ml2"))).toMatchObject({ status: "expired", cordoned: true });
    }));

  test("cannot put off every team's expiries by using a worker's id twice", () =>
    simulate({ config }, async (world) => {
      const connection = connect(world, "ml", "grantWorkMl");
      const { register, deregister } = examplesFor({ worker: "usedTwice001", token: "" }).worker;
      await connection.worker("register", register.args);
      await connection.worker("deregister", deregister.args);
      await expect(connection.worker("register", register.args)).rejects.toMatchObject({ code: "INVALID_STATE" });
      expect((await world.client().status()).cutOffAt).toBeUndefined();
    }));

  test("follow a change of their grant", () =>
    simulate({ config }, async (world) => {
      let holder = "grantSubmitMl";
      const client = world.client({ namespace: "ml", policy: (call) => policyOf(holder)(call) });
      for (holder of ["grantSubmitMl", "grantSubmitWhole", "grantSubmitMl"]) await client.ping();
      holder = "grantWorkMl";
      await expect(client.ping()).rejects.toMatchObject({ code: "ACCESS_DENIED" });
    }));
});

test("an alias that the construct did not make allows nothing", () =>
  simulate({}, async (world) => {
    const lambda = world.awsClient("lambda", world.spawn("operator"));
    const Payload = JSON.stringify({ v: 1, op: "status" });
    const ask = async (FunctionName: string) =>
      JSON.parse((await lambda.send(new InvokeCommand({ FunctionName, Payload }))).Payload.transformToString());
    expect(await ask("taskberth-admin:live")).toMatchObject({ error: { code: "ACCESS_DENIED" } });
    expect(await ask("taskberth-admin:$LATEST")).toMatchObject({ ok: true });
  }));
