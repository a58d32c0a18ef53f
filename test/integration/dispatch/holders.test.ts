import { describe, expect, it } from "vitest";
import { Connection } from "../../../sdk/connection/connection.ts";
import { INTERNALS } from "../../../sdk/connection/internals.ts";
import { simulate, type World } from "../../support/world/index.ts";

const config = { queues: [{ name: "q", concurrency: 1 }] };
const STRANGER = "anotherWorker";

/** A join runs on one worker and takes its queue's only permit, while a second worker has come by its token. */
async function arrange(world: World) {
  const activities = {
    split: (_, ctx) => ctx.fork([{ activity: "echo" }], { join: { activity: "hold" } }),
    echo: () => "echoed",
    hold: () => world.sleep("20s").then(() => "the holder's"),
  };
  const holder = await world.worker({ queues: ["q"], concurrency: 2, activities });
  const job = await world.client().submit({ queue: "q", activity: "split" });
  const { taskId } = await world.until(() => world.runs.find(({ activity }) => activity === "hold"));
  const { token } = JSON.parse(world.table.items().find(({ pk }) => pk === `T#default#${taskId}`).doc).status;
  const connection = new Connection({ [INTERNALS]: world.internals(world.spawn("worker")) });
  await connection.worker("register", { worker: STRANGER, queues: ["q"], activities: ["other"], concurrency: 1 });
  return { holder, job, connection, run: { token, taskId } };
}

describe("a worker that has the token of another's run", () => {
  it("cannot end it, nor free its permit", () =>
    simulate({ config }, async (world) => {
      const { job, connection, run } = await arrange(world);
      const next = await world.client().submit({ queue: "q", activity: "echo" });
      const outcomes = [{ ...run, outcome: { type: "completed", result: "the stranger's" } }];
      const answer = await connection.worker("report", { worker: STRANGER, outcomes, released: [run.token] });
      expect(answer.refused).toEqual([run.token]);
      await world.sleep("5s");
      expect(await next.describe()).toMatchObject({ state: "parked", reason: "QUEUE_AT_LIMIT" });
      expect(await job.result()).toBe("the holder's");
    }));

  it("cannot report its progress, extend it or read its children", () =>
    simulate({ config }, async (world) => {
      const { holder, connection, run } = await arrange(world);
      const progress = (worker: string) => connection.worker("progress", { worker, ...run, extendBy: "2h" });
      const children = (worker: string) => connection.worker("children", { worker, ...run, from: 0 });
      expect(await progress(STRANGER)).toEqual({ stored: false });
      await expect(children(STRANGER)).rejects.toMatchObject({ code: "INVALID_STATE" });
      expect(await progress(holder.id)).toEqual({ stored: true });
      expect((await children(holder.id)).children).toMatchObject([{ result: "echoed" }]);
    }));
});
