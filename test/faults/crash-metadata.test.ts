import { describe, expect } from "vitest";
import { collect } from "../../cli/output/listing.ts";
import { crashPoints } from "../support/crash-points.ts";
import { job, reaches, serve } from "../support/stage.ts";

const large = (letter) => letter.repeat(5000);
const items = (world, prefix) => world.table.dump().filter(({ pk }) => pk.S.startsWith(prefix));

describe("at every crash point", () => {
  const tags = { order: "A-17", tenant: "7" };
  crashPoints("a chain keeps its headers and is listed by its tags, and leaves neither behind", {
    arrange: (world) =>
      serve(world, {
        first: (_input, ctx) => ctx.continueWith({ activity: "last" }),
        last: (_input, ctx) => ctx.headers.trace,
      }),
    async act(world) {
      const task = await world.client().submit(job({ activity: "first", tags, headers: { trace: large("h") } }));
      return task.result();
    },
    async check(world, result, worker) {
      expect(result).toBe(large("h"));
      const listed = await collect(world.client().tasks.list({ tags }));
      expect(listed.map(({ activity }) => activity)).toEqual(["last", "first"]);
      await worker.stop();
      await world.skip("10d");
      await world.until(() => items(world, "TG#").length + items(world, "P#").length === 0);
    },
  });

  crashPoints("the entries of a tag outlast an audit only if their task does", {
    config: { retention: "1h" },
    async arrange(world) {
      const client = world.client();
      await client.submit(job({ id: "kept", tags: { order: "A-17" }, delay: "30d" }));
      await (await client.submit(job({ tags: { order: "A-17" }, delay: "30d" }))).cancel();
      await world.skip("80m");
      return client;
    },
    act: (world) =>
      world.until(() => items(world, "TG#").every(({ dt }) => Number(dt.N) > world.now), { within: "1h" }),
    async check(world, _acted, client) {
      expect(items(world, "TG#").map(({ sk }) => sk.S.slice(-4))).toEqual(["kept"]);
      await client.task("kept").cancel();
    },
  });

  crashPoints("a retry takes its new input, and a runNow ends one wait", {
    async arrange(world) {
      const it = (input, ctx) => {
        if (input === large("a")) return ctx.reject("no");
        return ctx.attempt === 1 ? ctx.retry({ after: "1d" }) : input;
      };
      await serve(world, { it });
      const task = await world.client().submit(job({ activity: "it", input: large("a") }));
      await reaches(world, task, "failed");
      return task;
    },
    async act(world, task) {
      await task.retry({ input: large("b") });
      await world.until(() => items(world, "T#")[0].doc.S.includes('"delayed"'));
      await task.runNow();
    },
    async check(_world, _acted, task) {
      expect(await task.result()).toBe(large("b"));
    },
  });

  crashPoints("an extension holds", {
    async arrange(world) {
      const it = async (_input, ctx) => {
        await world.sleep("1s");
        await ctx.extend("10m");
        await world.sleep("2m", ctx.signal);
        return ctx.attempt;
      };
      await serve(world, { it });
      return world.client().submit(job({ activity: "it", timeout: "40s" }));
    },
    act: (world) => world.until(() => items(world, "T#")[0].doc.S.includes("extendedTo")),
    async check(_world, _acted, task) {
      expect(await task.result()).toBe(1);
    },
  });
});
