import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { afterEach, describe, expect, it, onTestFinished, vi } from "vitest";
import { refusal as localRefusal } from "../../../infra/local/calls.ts";
import { Connection } from "../../../sdk/connection/connection.ts";
import { resolveProxy, resolveTarget } from "../../../sdk/connection/target.ts";
import { Client, Worker } from "../../../sdk/index.ts";
import { Standby } from "../../../sdk/worker/standby.ts";
import { deployLocally, until } from "../../support/local.ts";
import { startProxy } from "./proxy.ts";
import { failure, never } from "./stage.ts";

const OK = { body: { v: 1, ok: true, value: {} } };
const refusal = (status: number, type: string) => ({ status, headers: { "x-amzn-errortype": type }, body: {} });

/** Answers invokes with the given replies in turn, and then with the last for ever. */
async function lambda(...replies) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const { status = 200, headers, body } = replies[Math.min(requests.push(request), replies.length) - 1];
    request.sent = await json(request);
    response.writeHead(status, headers).end(JSON.stringify(body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => server.close().closeAllConnections();
  onTestFinished(close);
  return { endpoint: `http://127.0.0.1:${server.address().port}`, requests, close };
}

function connect(options) {
  const connection = new Connection(options);
  onTestFinished(() => connection.close());
  return connection;
}

afterEach(() => vi.unstubAllEnvs());

describe("finding a deployment", () => {
  const both = { TASKBERTH_ENDPOINT: "http://127.0.0.1:1", TASKBERTH_DEPLOYMENT: "staging" };

  it.each([
    [{}, {}, { deployment: "taskberth" }],
    [{}, { TASKBERTH_DEPLOYMENT: "staging", TASKBERTH_ENDPOINT: "" }, { deployment: "staging" }],
    [{}, both, { deployment: "taskberth", endpoint: "http://127.0.0.1:1" }],
    [{ deployment: "prod" }, both, { deployment: "prod" }],
    [{ endpoint: "http://127.0.0.1:2" }, both, { deployment: "taskberth", endpoint: "http://127.0.0.1:2" }],
  ])("takes %j over %j", (options, environment, target) => {
    expect(resolveTarget(options, environment)).toEqual(target);
  });

  it("names the option or variable that is wrong", () => {
    expect(() => new Client({ endpoint: "localhost:4600" })).toThrow(/endpoint must be a URL.*got "localhost:4600"/);
    expect(() => new Client({ endpont: "x" })).toThrow(/the nearest is "endpoint"/);
    expect(() => resolveTarget({}, { TASKBERTH_DEPLOYMENT: "a_b" })).toThrow(/Invalid TASKBERTH_DEPLOYMENT/);
  });

  it("ignores the AWS environment at an endpoint", async () => {
    const environment = {
      AWS_ENDPOINT_URL: "http://127.0.0.1:9",
      AWS_ACCESS_KEY_ID: "private",
      AWS_SECRET_ACCESS_KEY: "private",
      AWS_REGION: "eu-north-1",
      AWS_USE_FIPS_ENDPOINT: "true",
      AWS_USE_DUALSTACK_ENDPOINT: "true",
    };
    for (const [name, value] of Object.entries(environment)) vi.stubEnv(name, value);
    const { endpoint, requests } = await lambda(OK);
    await connect({ endpoint }).ping("producer");
    expect(requests).toHaveLength(1);
    expect(requests[0].headers.authorization).toMatch(/Credential=local\/\d+\/us-east-1\//);
    expect(requests[0].rawHeaders.join()).not.toMatch(/private|eu-north-1/);
  });
});

describe("a proxy", () => {
  it("carries requests in one tunnel, and is given its password", async () => {
    const { endpoint, requests } = await lambda(OK);
    const { url, tunnels } = await startProxy(endpoint);
    const connection = connect({ endpoint: "http://127.0.0.1:9", proxy: url.replace("//", "//ada:secret@") });
    await connection.ping("producer");
    await connection.ping("producer");
    expect(requests).toHaveLength(2);
    expect(tunnels).toMatchObject([{ to: "127.0.0.1:9", authorization: `Basic ${btoa("ada:secret")}` }]);
  });

  it("that is down or badly written is named, without its password", async () => {
    const { endpoint, close } = await lambda(OK);
    close();
    const connection = connect({ endpoint: "http://127.0.0.1:9", proxy: endpoint.replace("//", "//ada:secret@") });
    const { message } = await failure(connection.ping("producer", { attempts: 1 }));
    expect(message).toContain(`through the proxy ${new URL(endpoint).host} (`);
    expect(message).not.toContain("secret");
    expect(() => resolveProxy({}, { TASKBERTH_PROXY: "ada:secret@proxy" })).toThrow(
      /^Invalid TASKBERTH_PROXY(?!.*secret)/,
    );
  });
});

describe("a failure", () => {
  it.each([
    [refusal(404, "ResourceNotFoundException"), "DEPLOYMENT_NOT_FOUND", /no deployment "taskberth"/],
    [refusal(403, "ExpiredTokenException"), "NO_CREDENTIALS", /no usable AWS credentials/],
    [refusal(403, "InvalidSignatureException"), "NO_CREDENTIALS", /Check the secret access key/],
    [refusal(502, "KMSAccessDeniedException"), "ACCESS_DENIED", /KMS key of the function taskberth-admin/],
    [refusal(502, "KMSDisabledException"), "ACCESS_DENIED", /KMS key/],
    [refusal(413, "RequestEntityTooLargeException"), "PAYLOAD_TOO_LARGE", /6 MB/],
    [refusal(413, "RequestTooLargeException"), "PAYLOAD_TOO_LARGE", /6 MB/],
    [{ body: { hello: 1 } }, "UNSUPPORTED_FORMAT", /did not answer in version 1/],
  ])("that would only recur is explained, and not retried (%#)", async (reply, code, message) => {
    const { endpoint, requests } = await lambda(reply);
    const error = await failure(connect({ endpoint }).ping("operator"));
    expect(error).toMatchObject({ code, retryable: false, message: expect.stringMatching(message) });
    expect(requests).toHaveLength(1);
  });

  it("of permission is tried once more, by the namespace's alias, and then names the grant", async () => {
    const { endpoint, requests } = await lambda(refusal(403, "AccessDeniedException"));
    const error = await failure(connect({ endpoint, namespace: "ml" }).ping("operator"));
    const message = /lambda:InvokeFunction on .*taskberth-admin.*grantOperate\(\) for the namespace "ml"/;
    expect(error).toMatchObject({ code: "ACCESS_DENIED", retryable: false, message: expect.stringMatching(message) });
    expect(requests).toHaveLength(2);
  });

  it("to find an alias that is granted says that the namespace may not be declared", async () => {
    const { endpoint } = await lambda(refusal(403, "AccessDeniedException"), refusal(404, "ResourceNotFoundException"));
    const error = await failure(connect({ endpoint, namespace: "ml" }).ping("producer"));
    expect([error.code, error.message]).toEqual([
      "DEPLOYMENT_NOT_FOUND",
      expect.stringContaining('stack declares the namespace "ml"'),
    ]);
  });

  it("that may pass is retried", async () => {
    const crash = { headers: { "x-amz-function-error": "Unhandled" }, body: { errorMessage: "Task timed out" } };
    const { endpoint, requests } = await lambda(refusal(429, "TooManyRequestsException"), crash, OK);
    await connect({ endpoint }).ping("producer");
    expect(requests).toHaveLength(3);
  });

  it("of a signature that has only expired is retried", async () => {
    const body = { message: "Signature expired: 20270101T000000Z is now earlier than 20270101T000100Z" };
    const { endpoint, requests } = await lambda({ ...refusal(403, "InvalidSignatureException"), body }, OK);
    await connect({ endpoint }).ping("producer");
    expect(requests).toHaveLength(2);
  });

  it("to connect says what to start", async () => {
    const { endpoint, close } = await lambda(OK);
    close();
    const error = await failure(connect({ endpoint }).producer("ping", {}, { attempts: 1 }));
    expect(error.message).toContain(
      `Nothing is listening at ${endpoint}. Start a local runtime with "npx taskberth dev"`,
    );
  });

  it("of a credentials provider, to give any or to answer at all, is explained", async () => {
    vi.stubEnv("AWS_ENDPOINT_URL", (await lambda(OK)).endpoint);
    const call = (credentials, timeoutMs?) =>
      connect({ deployment: "a", region: "us-east-1", credentials }).producer("ping", {}, { attempts: 1, timeoutMs });
    const none = Object.assign(new Error("Could not load credentials"), { name: "CredentialsProviderError" });
    expect((await failure(call(() => Promise.reject(none)))).code).toBe("NO_CREDENTIALS");
    expect((await failure(call(never, 20))).message).toMatch(/no answer in 20ms/);
  });

  it("of permission makes a worker's start throw", async () => {
    const { endpoint } = await lambda(refusal(403, "AccessDeniedException"));
    const worker = new Worker({ endpoint, queues: ["q"], activities: { never } });
    expect((await failure(worker.run())).message).toMatch(/taskberth-census is denied.*grantWork/);
    await worker.stop();
  });
});

it("time for which the event loop was blocked does not count against a request", async () => {
  const { endpoint } = await lambda(OK);
  const connection = connect({ endpoint });
  await connection.ping("producer");
  const pinged = connection.producer("ping", {}, { attempts: 1, timeoutMs: 1500 });
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1600);
  expect(await pinged).toEqual({});
});

it("a step of the wall clock does not use up the time of a call", async () => {
  const stored = { body: { v: 1, ok: true, value: { id: "call:1" } } };
  const answered = { body: { v: 1, ok: true, value: [{ status: "completed", result: 7 }] } };
  const { endpoint } = await lambda(refusal(429, "TooManyRequestsException"), stored, answered);
  const client = new Client({ endpoint });
  onTestFinished(() => client.close());
  const called = client.call({ queue: "q", activity: "a", timeout: "1m" });
  const { now } = Date;
  const stepped = vi.spyOn(Date, "now").mockImplementation(() => now() + 3_600_000);
  onTestFinished(() => stepped.mockRestore());
  expect(await called).toBe(7);
});

it("the standby thread heartbeats by the alias that its worker has found", async () => {
  const beats: string[] = [];
  const local = await deployLocally({
    config: { workerLease: "2s" },
    async intercept(call, next) {
      const { FunctionName, Payload = "{}" } = call.input;
      if (call.caller !== "outside" || call.service !== "lambda") return next(call);
      const { op, args } = JSON.parse(Payload);
      // Only the thread sends a report with no list of outcomes. The main thread's are kept from the deployment.
      if (op === "report" && !args.outcomes) beats.push(FunctionName);
      if (op === "report" && args.outcomes && hasStarted) return localRefusal("TooManyRequestsException", "", 429);
      return FunctionName.includes(":") ? next(call) : localRefusal("AccessDeniedException", "Not authorized.", 403);
    },
  });
  let hasStarted = false;
  await local.worker({ namespace: "ml", queues: ["q"], activities: { never } });
  hasStarted = true;
  await until(() => beats.length > 0);
  hasStarted = false;
  expect(beats[0]).toBe("taskberth-census:all-XVjUGRPZ");
});

it("the standby thread steps in with the last list, and passes on failures, aborts and expiry", async () => {
  const answer = (value) => ({ body: { v: 1, ok: true, value: { status: "registered", abort: [], ...value } } });
  const abort = [{ token: "token", reason: "CANCELLED" }];
  const throttled = refusal(429, "TooManyRequestsException");
  const { endpoint, requests } = await lambda(throttled, answer({}), answer({ abort }), answer({ status: "expired" }));
  const heard = [];
  const standby = new Standby(connect({ endpoint, namespace: "blue" }), {
    answered: (worker, { status, abort }) => heard.push({ worker, status, abort }),
    trouble: ({ code }) => heard.push(code),
  });
  onTestFinished(() => standby.close());
  await standby.shareCredentials();
  const began = Date.now();
  const functionName = "taskberth-census";
  standby.update({
    functionName,
    worker: "worker",
    leaseMs: 400,
    holding: ["token"],
    offset: 3_600_000,
    beatAt: began,
  });

  const told = [
    { status: "registered", abort },
    { status: "expired", abort: [] },
  ];
  const expected = ["UNAVAILABLE", ...told.map((answer) => ({ worker: "worker", ...answer }))];
  await vi.waitFor(() => expect(heard).toEqual(expect.arrayContaining(expected)), 60_000);
  const heartbeat = { holding: ["token"], asOf: expect.toSatisfy((time) => time > began + 3_590_000) };
  expect(requests[0].sent).toEqual({ v: 1, op: "report", namespace: "blue", args: { worker: "worker", heartbeat } });
});
