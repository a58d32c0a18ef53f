import { GetQueueUrlCommand, ReceiveMessageCommand, SQSClient } from "@aws-sdk/client-sqs";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { bundleFunctions } from "../../scripts/bundle.ts";
import { Client, Worker } from "../../sdk/index.ts";
import { namespaceDigest, replyPrefix } from "../../shared/protocol/names.ts";
import { startIamGateway } from "./iam-gateway.ts";
import { startMoto } from "./moto.ts";
import { PYTHON, REGION, ROOT, run } from "./programs.ts";

const deployment = "media";
const job = { id: "same-id", queue: "render", activity: "sign" };
const PATIENTLY = { timeout: 120_000, interval: 200 };
const DENIED = { code: "ACCESS_DENIED" };

const PYTHON_TEAM = `
from taskberth import Worker
worker = Worker(deployment="media", namespace="ml", queues=["render"], activities={"shout": lambda text: text.upper()})
with worker:
    import boto3
    from taskberth import Client
    client = Client(deployment="media", namespace="ml", session=boto3.Session("ml-producer", "test"))
    print(client.submit("render", "shout", "from python").result("2m"))`;

let moto: Awaited<ReturnType<typeof startMoto>>;
let iam: Awaited<ReturnType<typeof startIamGateway>>;

const credentialsOf = (role: string) => ({ accessKeyId: role, secretAccessKey: "test" });
const environmentOf = (role: string) => ({ ...moto.env, AWS_ENDPOINT_URL: iam.endpoint, AWS_ACCESS_KEY_ID: role });
const sqsOf = (role: string) =>
  new SQSClient({ region: REGION, credentials: credentialsOf(role), useQueueUrlAsEndpoint: false });

function clientOf(role: string, namespace: string): Client {
  const client = new Client({ deployment, namespace, credentials: credentialsOf(role) });
  onTestFinished(() => client.close());
  return client;
}

async function workerOf(role: string, namespace: string): Promise<Worker> {
  const activities = { sign: (text) => `${text}, by ${role}` };
  const credentials = credentialsOf(role);
  const worker = new Worker({ deployment, namespace, credentials, queues: ["render"], activities, logger: false });
  onTestFinished(() => worker.stop());
  await worker.start();
  return worker;
}

async function taskberth(role: string, command: string) {
  const args = ["--import", "tsx", "cli/main.ts", ...command.split(" "), "--deployment", deployment, "--json"];
  return JSON.parse(await run(process.execPath, args, { env: environmentOf(role) }));
}

beforeAll(async () => {
  moto = await startMoto();
  await Promise.all([moto.bootstrap(), bundleFunctions()]);
  await moto.deploy("--all", "--app", "node --import tsx test/deploy/teams-app.ts");
  iam = await startIamGateway(moto, ["platform", "team"]);
  vi.stubEnv("AWS_ENDPOINT_URL", iam.endpoint);
});

afterAll(async () => {
  iam?.stop();
  await moto?.stop();
});

// Each step starts where the last one ended.
describe("two teams on one deployment, each under its own deployed policies", () => {
  test("run their own tasks, under the same queue name and task id", async () => {
    const results = ["ml", "web"].map(async (team) => {
      await workerOf(`${team}-worker`, team);
      const task = await clientOf(`${team}-producer`, team).submit({ ...job, input: `for ${team}` });
      return task.result({ timeout: "2m" });
    });
    expect(await Promise.all(results)).toEqual(["for ml, by ml-worker", "for web, by web-worker"]);
  });

  test("are pushed their results, on reply queues that the other team cannot read", async () => {
    const task = await clientOf("ml-producer", "ml").submit({ ...job, id: "pushed", input: "pushed" });
    const result = task.result({ timeout: "2m" });
    const prefix = replyPrefix(deployment, namespaceDigest("ml"));
    const heard = () => iam.received.filter(({ role, queue }) => role === "ml-producer" && queue.startsWith(prefix));
    const before = heard().length;
    await expect.poll(() => heard().length, PATIENTLY).toBeGreaterThan(before);
    await workerOf("ml-worker", "ml");
    expect(await result).toBe("pushed, by ml-worker");
    await expect
      .poll(heard, PATIENTLY)
      .toContainEqual(expect.objectContaining({ body: expect.stringContaining("pushed, by ml-worker") }));

    const { QueueUrl } = await moto.aws("sqs", "get_queue_url", { QueueName: heard().at(-1).queue });
    for (const role of ["web-producer", "ml-reader", "ml-worker"]) {
      await expect(sqsOf(role).send(new ReceiveMessageCommand({ QueueUrl }))).rejects.toThrow("may not perform");
    }
  });

  test("cannot reach each other's tasks, queues or inboxes, nor what they share", async () => {
    await expect(clientOf("ml-producer", "web").task(job.id).describe()).rejects.toMatchObject(DENIED);
    await expect(clientOf("web-operator", "ml").queues.pause("render")).rejects.toMatchObject(DENIED);
    await expect(clientOf("web-operator", "web").drain()).rejects.toThrow("grantOperate() for the whole deployment");
    await expect(workerOf("ml-worker", "web")).rejects.toThrow('grantWork() for the namespace "web"');
    const requests = ["ml", "web"].map((namespace) => ({ queue: "render", activity: "unserved", namespace }));
    expect(await clientOf("ml-producer", "ml").submitMany(requests)).toMatchObject([{ ok: true }, { error: DENIED }]);

    await workerOf("web-worker", "web");
    const { QueueUrls } = await moto.aws("sqs", "list_queues", { QueueNamePrefix: `${deployment}_inbox_` });
    const poll = new ReceiveMessageCommand({ QueueUrl: QueueUrls[0] });
    await sqsOf("web-worker").send(poll);
    await expect(sqsOf("ml-worker").send(poll)).rejects.toThrow("may not perform");
    const findIntake = new GetQueueUrlCommand({ QueueName: `${deployment}-intake` });
    await expect(sqsOf("ml-producer").send(findIntake)).rejects.toThrow("may not perform");
  });

  test("have a reader that asks why, hears of no other team, and changes nothing", async () => {
    expect(await taskberth("ml-reader", "why render --namespace ml")).toMatchObject({ reason: "NO_LIVE_POLLERS" });
    expect(await taskberth("ml-reader", "status --namespace ml")).toMatchObject({ namespaces: ["ml"] });
    await expect(taskberth("ml-reader", "queue pause render --namespace ml")).rejects.toThrow("grantOperate()");
  });

  test("can each run doctor in their own namespace", async () => {
    await moto.aws("lambda", "invoke", { FunctionName: `${deployment}-expiry`, Payload: '{"v":1,"type":"tick"}' });
    const statuses = async (role: string) => {
      const { checks } = await taskberth(`ml-${role}`, `doctor --namespace ml --timeout 2m --role ${role}`);
      return Object.fromEntries(checks.map(({ check, status }) => [check, status]));
    };
    expect(await statuses("worker")).toEqual({ worker: "ok", inbox: "ok", "worker-bucket": "ok" });
    expect(await statuses("producer")).toEqual({ producer: "ok", replies: "ok", "producer-bucket": "ok" });
    expect(await statuses("operator")).toMatchObject({ operator: "ok", sweep: "ok", table: "skipped", bus: "skipped" });
  });

  test("work from Python too", async () => {
    const env = { ...environmentOf("ml-worker"), PYTHONPATH: `${ROOT}sdk/python/src` };
    expect(await run(PYTHON, ["-c", PYTHON_TEAM], { env })).toBe("FROM PYTHON\n");
  });

  test("a third is told that its namespace is not declared", async () => {
    const submitted = clientOf("undeclared-producer", "undeclared").submit(job);
    await expect(submitted).rejects.toThrow('stack declares the namespace "undeclared"');
  });

  test("no function has logged an error", () => {
    const lines = moto.output().map((line) => JSON.parse(line));
    expect(lines).not.toEqual([]);
    expect(lines.filter(({ level }) => level === "ERROR")).toEqual([]);
  });
});
