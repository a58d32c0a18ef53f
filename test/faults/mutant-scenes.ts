// Small scenes for the safeguards that few seeds come to rely on.
import { broken, failuresAmong, healthy, several, submitWork } from "../integration/fleet/scene.ts";
import { children, forking, runsOf, serveJobs, submitFork } from "../integration/jobs/scene.ts";
import { BrokenPromise } from "../support/promises/index.ts";
import { book } from "../support/simulation/booking.ts";
import { ignoreUntimely } from "../support/simulation/customers.ts";
import { job, serve, started } from "../support/stage.ts";
import type { Call, World } from "../support/world/index.ts";

function loseFirstReply(world: World, isChosen: (call: Call) => boolean): void {
  const stop = world.intercept((call) => {
    if (!isChosen(call)) return undefined;
    stop();
    return "loseReply";
  });
}

/** A worker sends the failure of a run again, while it has the task's next run. */
export async function repeatedFailure(world: World) {
  const flaky = (_input, ctx) => (ctx.run === 1 ? Promise.reject(new Error("no")) : world.sleep("5s"));
  await serve(world, { flaky }, { concurrency: 2 });
  loseFirstReply(world, ({ operation, body }) => operation === "Invoke" && body.includes('"threw"'));
  await (await world.client().submit(job({ activity: "flaky", retry: { initialDelay: "0s" } }))).result();
}

/** A handler goes on after its task is cancelled, while another task of its group waits. */
export async function deafHandlerInGroup(world: World) {
  await serve(world, { deaf: () => world.sleep("5s") }, { concurrency: 2 });
  const submit = () => world.client().submit(job({ activity: "deaf", group: { key: "g", concurrency: 1 } }));
  const [first, second] = [await submit(), await submit()];
  await started(world);
  await first.cancel();
  await second.result();
}

/** The write that passes a child's seat on is sent twice. */
export async function repeatedChildReport(world: World) {
  await serveJobs(world);
  const task = await submitFork(world.client(), children(2, "work"), { concurrency: 1, join: { activity: "echo" } });
  await started(world, 2);
  loseFirstReply(world, ({ operation, subject }) => operation === "UpdateItem" && subject.startsWith("FK#"));
  await task.result();
}

/** A job is retried after a child of its child has failed. */
export async function retriedNestedFork(world: World) {
  await serveJobs(world);
  const task = await submitFork(world.client(), [forking(children(1, "flaky"))]);
  await task.result().catch(() => world.sleep("5s"));
  await task.retry();
  await task.result().catch(() => {});
  const ids = new Set(runsOf(world, "flaky").map(({ taskId }) => taskId));
  if (ids.size > 1) throw new BrokenPromise(3, `one child became the tasks ${[...ids]}`);
}

/** A broken worker is quarantined, and tasks go on waiting beside it until after its first trial. */
export async function oneBrokenWorker(world: World) {
  await healthy(world);
  await broken(world);
  await failuresAmong(await submitWork(world, 10));
  await failuresAmong(await submitWork(world, 4, 30_000));
}

export async function mostlyBrokenWorkers(world: World) {
  await healthy(world);
  await several(3, () => broken(world));
  await failuresAmong(await submitWork(world, 20, 300, { retry: { maxAttempts: 10 } }));
}

/** A job is cancelled while its handler goes on, and is then retried at once. */
export async function cleanupBesideDeafHandler(world: World) {
  await serve(world, { deaf: () => world.sleep("5s") }, { concurrency: 2 });
  const task = await world.client().submit(job({ activity: "deaf", cleanup: { activity: "echo" } }));
  await started(world);
  await task.cancel();
  await task.retry().catch(ignoreUntimely);
  await world.sleep("10s");
}

/** A handler runs three times, around a sleep and a wait that times out. */
export async function oneBooking(world: World) {
  await serve(world, { book: (plot, ctx) => book(plot, ctx, world) });
  await (await world.client().submit(job({ activity: "book", input: { tag: "b", workMs: 100 } }))).result();
}
