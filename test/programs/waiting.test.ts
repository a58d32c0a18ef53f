// Waits and streams on the real local runtime, with real sockets and timers.
import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { expect, it, onTestFinished } from "vitest";
import type { Call } from "../../infra/local/calls.ts";
import { Client, Worker } from "../../sdk/index.ts";
import { scratchFile, scratchFolder } from "../support/cli.ts";
import { deployLocally, until } from "../support/local.ts";
import { launch } from "./launch.ts";

/** Emits a chunk, and waits to be resumed with the next. "end" completes it. */
async function converse(_, ctx) {
  await ctx.emit(ctx.resumeValue ?? "start");
  return ctx.resumeValue === "end" ? "done" : ctx.suspend();
}

const CONVERSATION = { id: "talk", queue: "q", activity: "converse" };
const SERVING = { queues: ["q"], activities: { converse } };

/** A runtime that tells which reply queues have had a message taken from them, and which are being polled. */
async function deployWatched(options = {}) {
  const heardOn = new Set<string>();
  const polls = new Set<Call>();
  const local = await deployLocally({
    ...options,
    async intercept(call, next) {
      const { action, input } = call;
      if (!String(input.QueueUrl).includes("_reply_")) return next(call);
      if (action === "DeleteMessageBatch") heardOn.add(input.QueueUrl);
      if (action === "ReceiveMessage") polls.add(call);
      return next(call).finally(() => polls.delete(call));
    },
  });
  const isPolled = (url: string) => [...polls].some(({ input, signal }) => input.QueueUrl === url && !signal.aborted);
  return {
    ...local,
    /** Waits until the `nth` reply queue has carried a message, and is in a long poll again. */
    listening: (nth = 1) => until(() => isPolled([...heardOn][nth - 1])),
  };
}

/** Waits for a task in every way at once. */
function follow(task) {
  const values = [];
  const states = [];
  const each = async (items, take) => {
    for await (const item of items) take(item);
  };
  const ended = Promise.all([
    task.result(),
    each(task.stream(), ({ value }) => values.push(value)),
    each(task.watch(), ({ state }) => states.push(state)),
  ]);
  ended.catch(() => {});
  return { values, ended: async () => ({ result: (await ended)[0], values, state: states.at(-1) }) };
}

const WHOLE = { result: "done", values: ["start", "middle", "end"], state: "completed" };

it.each([
  ["a result", "console.log(await task.result());"],
  ["a stream", "for await (const chunk of task.stream()); console.log('done');"],
  ["a watch that it leaves", "for await (const { run } of task.watch()) if (run > 1) break; console.log('done');"],
  [
    "a wait that it gives up",
    `const given = new AbortController();
     task.result().then(() => given.abort());
     await client.submit({ id: "never", queue: "q", activity: "unserved" });
     await client.task("never").result({ signal: given.signal }).catch(() => console.log("done"));`,
  ],
])("a process exits by itself, without close(), after %s", async (_, waiting) => {
  const local = await deployWatched();
  await local.worker(SERVING);
  const task = await local.client().submit(CONVERSATION);
  // The timer holds nothing alive, and fires well before a long poll or a slow read that was left behind would end.
  const script = `
    import { Client } from "./sdk/index.ts";
    const client = new Client();
    const task = client.task("talk");
    ${waiting}
    setTimeout(() => console.log("Still alive:", process.getActiveResourcesInfo()), 8000).unref();`;
  const program = launch(["--import", "tsx", "--input-type=module", "-e", script], {
    TASKBERTH_ENDPOINT: local.endpoint,
  });
  await local.listening();
  await task.resume("end");
  expect({ status: await program.exited, output: program.output() }).toEqual({ status: 0, output: "done\n" });
});

it("waits and a stream outlast a restart of the runtime, and are pushed to again", async () => {
  const dataDir = scratchFolder();
  const first = await deployWatched({ dataDir, config: { workerLease: "4s" } });
  const { endpoint } = first;
  const client = new Client({ endpoint });
  const worker = new Worker({ endpoint, ...SERVING, logger: false });
  await worker.start();
  const task = await client.submit(CONVERSATION);
  const following = follow(task);
  await first.listening();
  await until(() => following.values.length === 1);
  await first.stop();

  const second = await deployWatched({ dataDir, config: { workerLease: "4s" }, port: Number(new URL(endpoint).port) });
  onTestFinished(() => Promise.all([worker.stop({ grace: 0 }), client.close()]));
  await task.resume("middle");
  await second.listening();
  await task.resume("end");
  expect(await following.ended()).toEqual(WHOLE);
});

it("waits and a stream outlast an advance that ends their queue's lease, and are pushed to again", async () => {
  const local = await deployWatched();
  await local.worker(SERVING);
  const task = await local.client().submit(CONVERSATION);
  const following = follow(task);
  await local.listening();
  await local.advance(3 * 3_600_000);
  await task.resume("middle");
  await local.listening(2);
  await task.resume("end");
  expect(await following.ended()).toEqual(WHOLE);
});

it("the shared loops of a client and a worker run in no caller's async context", async () => {
  const local = await deployWatched({ config: { workerLease: "3s" } });
  const spans = new AsyncLocalStorage<{ name: string; hasEnded?: boolean }>();
  const late: string[] = [];
  let requests = 0;
  const onRequest = () => {
    const span = spans.getStore();
    if (span?.hasEnded) late.push(span.name);
    requests++;
  };
  subscribe("http.client.request.start", onRequest);
  onTestFinished(() => void unsubscribe("http.client.request.start", onRequest));
  async function traced(name: string, work: () => Promise<unknown>) {
    const span = { name, hasEnded: false };
    await spans.run(span, work);
    span.hasEnded = true;
  }

  await traced("start-up", () => local.worker(SERVING));
  const client = local.client();
  const [short, long] = await Promise.all(["short", "long"].map((id) => client.submit({ ...CONVERSATION, id })));
  const waits = [short, long].map((task) => traced(task.id, () => task.result()));
  await local.listening();
  await short.resume("end");
  await waits[0];
  const before = requests;
  await long.resume("end");
  await waits[1];
  expect(requests).toBeGreaterThan(before + 1);
  expect(late).toEqual([]);
});

function taskberth(local, ...args: string[]) {
  return launch(["--import", "tsx", "cli/main.ts", ...args], { TASKBERTH_ENDPOINT: local.endpoint });
}

it("tasks stream ends quietly when its pipe is closed, though the job goes on", async () => {
  const local = await deployWatched();
  await local.worker(SERVING);
  const task = await local.client().submit(CONVERSATION);
  const command = taskberth(local, "tasks", "stream", "talk");
  await command.prints("start");
  command.child.stdout.destroy();
  await task.resume("middle");
  expect({ status: await command.exited, errors: command.errors() }).toEqual({ status: 0, errors: "" });
});

it("submit --file --wait is pushed its results, and prints them in order", async () => {
  const local = await deployWatched();
  const file = scratchFile("inputs.jsonl", "1\n2\n3\n");
  const command = taskberth(local, "submit", "q", "double", "--file", file, "--wait");
  await local.listening();
  await local.worker({ queues: ["q"], activities: { double: (n) => 2 * n } });
  expect({ status: await command.exited, output: command.output() }).toEqual({ status: 0, output: "2\n4\n6\n" });
});
