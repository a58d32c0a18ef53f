import { once } from "node:events";
import { createServer, request } from "node:http";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, expect, it } from "vitest";
import { dashboardUrl } from "../../cli/console/target.ts";
import { commandLine, scratchFolder } from "../support/cli.ts";
import { type Deployment, startDeployment, until } from "../support/local.ts";

let local: Deployment;
let command: ReturnType<ReturnType<typeof commandLine>["start"]>;
let url: URL;

beforeAll(async () => {
  local = await startDeployment({ config: { queues: [{ name: "render" }] } });
  command = commandLine(local.endpoint).start("console --port 0 --json");
  url = await until(() => new URL(JSON.parse(command.printed.stdout).console));
});

afterAll(async () => {
  command.interrupt();
  expect((await command.ended).status).toBe(0);
  await local.stop();
});

async function send(path, own = {}, body?) {
  const headers = { authorization: `Bearer ${url.searchParams.get("token")}`, ...own };
  const method = body === undefined ? "GET" : "POST";
  const [response] = await once(request(url, { path, method, headers }).end(body), "response");
  return { status: response.statusCode, headers: response.headers, body: await text(response) };
}

const asJson = { "content-type": "application/json" };
const pause = (headers) => send("/api/queues.pause", { ...asJson, ...headers }, '{"name":"render"}');
const isPaused = async () => JSON.parse((await send("/api/overview")).body).queues[0].paused;

it("serves the page on loopback, under a policy that allows nothing from elsewhere", async () => {
  const { status, headers } = await send("/");
  expect({ status, host: url.hostname }).toEqual({ status: 200, host: "127.0.0.1" });
  expect(headers["content-security-policy"]).toMatch(/default-src 'none'.*frame-ancestors 'none'/);
  expect(headers["content-security-policy"]).not.toMatch(/unsafe|http|\*/);
});

it.each([
  { host: "console.example" },
  { host: "localhost.example:4571" },
  { origin: "https://other.example" },
  { origin: "http://127.0.0.1:1" },
  { origin: "null" },
  { "sec-fetch-site": "cross-site" },
  { "sec-fetch-site": "same-site" },
])("neither answers nor acts for %o", async (headers) => {
  expect((await send("/api/overview", headers)).status).toBe(403);
  expect((await pause(headers)).status).toBe(403);
  expect((await local.client().queues.describe("render")).paused).toBe(false);
});

it.each(["", "Bearer ", "Bearer wrong"])(
  "neither answers nor acts with the authorization %j",
  async (authorization) => {
    const read = await send("/api/tasks", { authorization });
    expect([read.status, JSON.parse(read.body).error.code]).toEqual([401, "NO_TOKEN"]);
    expect((await pause({ authorization })).status).toBe(401);
    expect((await local.client().queues.describe("render")).paused).toBe(false);
  },
);

it("takes the token of its printed address, and has it in none of its files", async () => {
  const token = url.searchParams.get("token");
  expect(token).toMatch(/^[0-9a-f]{48}$/);
  expect((await fetch(`${url.origin}/api/tasks`)).status).toBe(401);
  expect((await fetch(`${url.origin}/api/tasks?token=${token}`)).status).toBe(200);
  for (const path of ["/", "/app.js"]) expect((await send(path)).body).not.toContain(token);
});

it("takes a change only as a POST of JSON", async () => {
  expect((await pause({ "content-type": "text/plain" })).status).toBe(403);
  expect((await send("/api/queues.pause?name=render")).status).toBe(404);
});

it("lets a link from another page open it", async () => {
  expect((await send("/", { "sec-fetch-site": "cross-site", "sec-fetch-dest": "document" })).status).toBe(200);
});

it("shows its own page's change in the very next reading", async () => {
  expect(await isPaused()).toBe(false);
  expect((await pause({ origin: url.origin, "sec-fetch-site": "same-origin" })).status).toBe(200);
  expect(await isPaused()).toBe(true);
  await local.client().queues.resume("render");
});

it.each([
  ["/../server.ts", undefined, 404],
  ["/api/constructor", undefined, 404],
  ["/api/task?id=absent", undefined, 404],
  ["/api/tasks?state=sleepy", undefined, 400],
  ["/api/tasks?skip=many", undefined, 400],
  ["/api/tasks?order=sideways", undefined, 400],
  ["/api/overview?namespace=", undefined, 400],
  ["/api/selection?verb=delete", undefined, 400],
  ["/api/tasks.retry", "{", 400],
  ["/api/tasks.retry", "{}", 400],
])("refuses %s with a cause", async (path, body, status) => {
  const reply = await send(path, asJson, body);
  expect(reply.status).toBe(status);
  expect(JSON.parse(reply.body).error.message).toMatch(/\w.*\.$/);
});

it("says when its port is taken", async () => {
  expect(await commandLine(local.endpoint)(`console --port ${url.port}`)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(`port ${url.port}: it is in use`),
  });
});

it("serves the page's script and styles, built from the source", async () => {
  expect((await send("/app.js")).headers["content-type"]).toContain("text/javascript");
  expect((await send("/style.css")).body).toContain(".uplot");
});

it("sends one of two resumes that come at once, and keeps the other from the next suspend", async () => {
  const worker = await local.worker({ queues: ["render"], activities: { ask: (_, ctx) => ctx.suspend() } });
  const task = await local.client().submit({ queue: "render", activity: "ask" });
  const suspendedRun = async () => {
    const { state, run } = await task.describe();
    return state === "suspended" && run;
  };
  const suspension = await until(async () => (await task.describe()).suspension);
  const body = JSON.stringify({ id: task.id, suspension, json: "1" });
  const replies = await Promise.all([1, 2].map(() => send("/api/tasks.resume", asJson, body)));
  expect(replies.map(({ status }) => status).sort()).toEqual([200, 409]);
  expect(await until(suspendedRun)).toBe(2);
  await worker.stop();
});

it("answers a second suspend on a key that the task has already had", async () => {
  const activities = { ask: (_, ctx) => ctx.suspend({ key: "finance" }) };
  const worker = await local.worker({ queues: ["render"], activities });
  const task = await local.client().submit({ queue: "render", activity: "ask" });
  await task.resume("first", { key: "finance" });
  const suspension = await until(async () => {
    const { run, suspension } = await task.describe();
    return run === 2 && suspension;
  });
  const reply = await send("/api/tasks.resume", asJson, JSON.stringify({ id: task.id, suspension, json: "" }));
  expect(reply.body).toContain("was sent your resume");
  await until(async () => (await task.describe()).run === 3);
  await worker.stop();
});

it("names the construct's dashboard", async () => {
  expect(await dashboardUrl("jobs", "eu-west-1")).toBe(
    "https://console.aws.amazon.com/cloudwatch/home?region=eu-west-1#dashboards:name=jobs-eu-west-1",
  );
});

it("takes the port after the endpoint's under dev", async () => {
  const bind = async (port) => {
    const server = createServer().listen(port, "127.0.0.1");
    await once(server, "listening");
    const bound = server.address().port;
    await once(server.close(), "close");
    return bound;
  };
  const consolePort = await until(async () => bind((await bind(0)) + 1));
  const dev = commandLine().start(["dev", "--port", String(consolePort - 1), "--data", scratchFolder(), "--json"]);
  const ready = await until(() => JSON.parse(dev.printed.stdout));
  dev.interrupt();
  await dev.ended;
  expect(ready.console).toBe(`http://127.0.0.1:${consolePort}`);
});
