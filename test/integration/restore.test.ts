import { expect, it } from "vitest";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { inboxPrefix } from "../../shared/protocol/names.ts";
import { TICK } from "../../shared/wiring.ts";
import { simulate } from "../support/world/index.ts";

/** A table with a task running, one parked and one delayed, and when that last is due. */
const backUp = () =>
  simulate({}, async (world) => {
    const client = world.client();
    await world.worker({ queues: ["q"], concurrency: 1, activities: { job: () => world.sleep("1h") } });
    for (const id of ["running", "parked"]) await client.submit({ id, queue: "q", activity: "job" });
    const dueAt = world.now + 10 * MINUTE + 15 * SECOND;
    await client.submit({ id: "delayed", queue: "q", activity: "job", delay: dueAt - world.now });
    await world.sleep("5s");
    return { items: world.table.dump(), dueAt, savedAt: world.now };
  });

it.each([
  { rearm: true, lateMs: 2 * SECOND },
  { rearm: false, lateMs: 2 * MINUTE },
])("a table restored without its messages and inboxes finishes its work, with %j", async ({ rearm, lateMs }) => {
  const { items, dueAt, savedAt } = await backUp();
  await simulate({ seed: 2, start: new Date(savedAt + 5 * MINUTE).toISOString() }, async (world) => {
    world.table.load(items);
    world.sqs.create(`${inboxPrefix("taskberth")}registeredSince`, { visibilityMs: 3000, retentionMs: MINUTE });
    if (rearm) await world.invoke("expiry", { ...TICK, rearm });
    const worker = await world.worker({ queues: ["q"], activities: { job: (_, ctx) => ctx.run } });

    const results = ["running", "parked", "delayed"].map((id) => world.client().task(id).result());
    expect(await Promise.all(results)).toEqual([2, 1, 1]);
    expect(world.runs.find(({ taskId }) => taskId === "delayed").startedAt - dueAt).toBeLessThan(lateMs);
    await world.until(() => [...world.inboxes.keys()].join() === worker.id);
  });
});
