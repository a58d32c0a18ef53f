import { describe, expect } from "vitest";
import { crashPoints } from "../support/crash-points.ts";
import { job, serve, started } from "../support/stage.ts";

const isAboutAnswers = ({ role, body }) =>
  role === "producer" || role === "submit" || /_reply_|"ST#|"op":"emit"/.test(body);
const writesTask = ({ operation, subject }) => operation === "PutItem" && subject.startsWith("T#");
const focus = (call) => isAboutAnswers(call) || writesTask(call);

// The harness itself sees to it that no reply queue and no page of a stream is left.
describe("at every crash point", () => {
  crashPoints("a client makes its reply queue, subscribes, and is given the result", {
    focus: (call) => focus(call) && !call.body.includes('"op":"results"') && call.operation !== "GetItem",
    async arrange(world) {
      await serve(world, { work: (input) => world.sleep("3s").then(() => input) });
      return world.client({ role: "producer" }).submit(job({ activity: "work", input: "r".repeat(1000) }));
    },
    act: (_world, task) => task.result(),
    check: (_world, result) => expect(result).toBe("r".repeat(1000)),
  });

  crashPoints("a stream has each chunk once, across a continuation", {
    focus: (call) => focus(call) && call.role !== "producer" && call.role !== "submit",
    async arrange(world) {
      const talk = async (link, ctx) => {
        await world.sleep("100ms");
        await ctx.emit(`${link}a`);
        await world.sleep("200ms");
        await ctx.emit(`${link}b`);
        return link === 1 ? ctx.continueWith({ activity: "talk", input: 2 }) : undefined;
      };
      await serve(world, { talk });
      const task = await world.client({ role: "producer" }).submit(job({ activity: "talk", input: 1 }));
      await started(world);
      return task;
    },
    async act(_world, task) {
      const chunks = [];
      for await (const { value, restarted } of task.stream()) chunks.push(restarted ? [value] : value);
      return chunks;
    },
    check: (_world, chunks) => expect(chunks).toEqual(["1a", "1b", "2a", "2b"]),
  });

  crashPoints("a stream is removed after its task", {
    config: { retention: "1h", failedRetention: "1h" },
    focus: ({ body }) => body.includes("ST#"),
    async arrange(world) {
      const worker = await serve(world, { talk: (_input, ctx) => ctx.emit("word") });
      await (await world.client().submit(job({ activity: "talk" }))).result();
      await worker.stop();
      await world.sleep("1s");
      await world.skip("2h");
    },
    async act(world) {
      await world.tick("expiry");
      await world.until(() => !world.table.dump().some(({ pk }) => pk.S.startsWith("ST#")));
    },
  });
});
