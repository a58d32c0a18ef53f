import { afterAll, beforeAll, expect, it } from "vitest";
import { invoked, refusal } from "../../infra/local/calls.ts";
import { aliasOf } from "../../shared/protocol/grants.ts";
import { commandLine } from "../support/cli.ts";
import { type Deployment, startDeployment, until } from "../support/local.ts";

const job = { queue: "render", activity: "resize" };
let local: Deployment;
let taskberth: ReturnType<typeof commandLine>;

/** Once both teams have some of everything, IAM allows no more than `grantRead` for the namespace `ml`. */
beforeAll(async () => {
  let isGuarded = false;
  const granted = aliasOf({ namespace: "ml", readsOnly: true });
  local = await startDeployment({
    async intercept(call, next) {
      const isDenied = isGuarded && call.caller === "outside" && invoked(call)?.alias !== granted;
      return isDenied ? refusal("AccessDeniedException", "Not authorized.", 403) : next(call);
    },
  });
  for (const namespace of ["ml", "other-team"]) {
    const client = local.client({ namespace });
    await client.submit({ ...job, id: "waiting", cleanup: job, group: { key: "tenant", concurrency: 1 } });
    await client.submit({ id: "streaming", queue: "model", activity: "greet" });
    await client.schedules.put({ ...job, name: "nightly", cron: "0 0 1 1 *" });
    await client.sequences.create({ ...job, name: "frames" });
  }
  const worker = await local.worker({
    namespace: "ml",
    queues: ["model"],
    activities: { greet: (_, ctx) => ctx.emit("Hello") },
  });
  await local.client({ namespace: "ml" }).task("streaming").result();
  await worker.stop();
  isGuarded = true;
  taskberth = commandLine(local.endpoint);
});
afterAll(() => local.stop());

it.each([
  "why",
  "why waiting",
  "status",
  "events",
  "workers",
  "queue list",
  "queue describe render",
  "tasks list",
  "tasks describe waiting",
  "tasks tree waiting",
  "tasks stream streaming",
  "group list",
  "group describe tenant",
  "schedule list",
  "schedule describe nightly",
  "sequence list",
  "sequence describe frames",
])("a reader of one namespace runs %s", async (line) => {
  const { status, stdout, stderr } = await taskberth(`${line} --namespace ml`);
  expect(status, stderr).toBe(0);
  expect(stdout + stderr).not.toContain("other-team");
});

it("a reader of one namespace runs impact, which reads its tasks, schedules and sequences", async () => {
  const { json } = await taskberth("impact --activity resize --namespace ml --json");
  expect(json.alreadyStranded.map(({ state }) => state)).toEqual(["parked", "cleanup", "schedule", "sequence"]);
});

it.each([
  ["tasks cancel waiting --namespace ml", 'grantSubmit() for the namespace "ml"'],
  ["status --namespace other-team", 'grantRead() for the namespace "other-team"'],
  ["intake list --namespace ml", "grantRead() for the whole deployment"],
])("and is told which grant %s needs", async (line, grant) => {
  const { status, stderr } = await taskberth(line);
  expect(status).toBe(1);
  expect(stderr.replace(/\s+/g, " ")).toContain(grant);
});

it("and has a console that reads every page, and changes nothing", async () => {
  const command = taskberth.start("console --namespace ml --port 0 --json");
  const { origin, searchParams } = await until(() => new URL(JSON.parse(command.printed.stdout).console));
  const headers = { authorization: `Bearer ${searchParams.get("token")}`, "content-type": "application/json" };
  const lists = ["status", "overview", "events", "tasks", "groups", "schedules", "sequences"];
  const details = ["task?id=waiting", "group?name=tenant", "schedule?name=nightly", "sequence?name=frames"];
  try {
    for (const read of [...lists, ...details]) {
      const response = await fetch(`${origin}/api/${read}`, { headers });
      const text = await response.text();
      expect(response.status, text).toBe(200);
      expect(text).not.toContain("other-team");
    }
    const stream = await fetch(`${origin}/api/stream?id=streaming`, { headers });
    expect(await stream.text()).toMatch(/^\{.*"json":"\\"Hello\\""\}\n\{"ended":true\}\n$/);
    expect((await fetch(`${origin}/api/stream?id=streaming`)).status).toBe(401);
    const paused = await fetch(`${origin}/api/queues.pause`, { method: "POST", headers, body: '{"name":"render"}' });
    expect((await paused.json()).error.code).toBe("ACCESS_DENIED");
  } finally {
    command.interrupt();
    await command.ended;
  }
});
