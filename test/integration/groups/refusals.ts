import { describe, expect, it } from "vitest";
import { job, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure } from "../sdk/stage.ts";
import { storedAbout } from "./scene.ts";

const key = "tenant-7";
const debounce = { key, window: "10s" };

const BAD_OPTIONS = [
  [{ group: key }, "group", "must be an object"],
  [{ group: { key } }, "group", "must have concurrency, rateLimit or ordered"],
  [{ group: { key, ordered: false } }, "group", "must have concurrency, rateLimit or ordered"],
  [{ group: { concurrency: 1 } }, "group.key", "it is missing"],
  [{ group: { key: "", concurrency: 1 } }, "group.key", "1 to 200 bytes"],
  [{ group: { key: 7, concurrency: 1 } }, "group.key", "must be text"],
  [{ group: { key: "é".repeat(101), concurrency: 1 } }, "group.key", "1 to 200 bytes"],
  [{ group: { key: "a\nb", concurrency: 1 } }, "group.key", "control characters"],
  [{ group: { key, concurrency: 0 } }, "group.concurrency", "from 1 to 1000"],
  [{ group: { key, concurrency: 1001 } }, "group.concurrency", "from 1 to 1000"],
  [{ group: { key, concurrency: 1.5 } }, "group.concurrency", "whole number"],
  [{ group: { key, concurency: 2 } }, "group.concurency", 'the nearest is "concurrency"'],
  [{ group: { key, rateLimit: { perSecond: -1 } } }, "group.rateLimit.perSecond", "got -1"],
  [{ group: { key, rateLimit: { perSecond: 1, burst: 0 } } }, "group.rateLimit.burst", "got 0"],
  [{ group: { key, ordered: "yes" } }, "group.ordered", "true or false"],
  [{ group: { key, ordered: true, concurrency: 2 } }, "group.concurrency", "for an ordered group"],
  [{ unique: true }, "unique", "must be an object"],
  [{ unique: { key: "" } }, "unique.key", "1 to 200 bytes"],
  [{ debounce: { key } }, "debounce.window", "it is missing"],
  [{ debounce: { key, window: "0s" } }, "debounce.window", '"0s"'],
  [{ debounce: { key, window: "soon" } }, "debounce.window", '"soon"'],
  [{ debounce: { ...debounce, maxWait: "5s" } }, "debounce.maxWait", "at least as long as window"],
  [{ debounce, unique: { key } }, "debounce", "together with unique"],
  [{ debounce, delay: "1s" }, "debounce", "together with delay"],
  [{ debounce, runAt: "2030-01-01T00:00:00Z" }, "debounce", "together with runAt"],
] as const;

function expectRefusal(error, field: string, cause: string): void {
  expect(error).toMatchObject({ code: "INVALID_REQUEST", details: { field } });
  expect(error.message).toContain(field);
  expect(error.message).toContain(cause);
}

describe("bad limits, keys and combinations", () => {
  it.each(BAD_OPTIONS)("such as %j are refused by the client, which sends nothing", (options, field, cause) =>
    simulate({}, async (world) => {
      expectRefusal(await failure(world.client().submit(job(options))), field, cause);
      expect(world.calls).toEqual([]);
    }),
  );

  it("are refused by the control plane too, which stores no task, group or key", () =>
    simulate({}, async (world) => {
      for (const [options] of BAD_OPTIONS) world.queues.intake.send(job(options));
      await world.until(() => world.queues.intake.messages.size === 0);
      const setAside = await collect(world.client().intake.list());
      const fields = setAside.map(({ error }) => error.details.field);
      expect(fields.sort()).toEqual(BAD_OPTIONS.map(([, field]) => field).sort());
      expect(world.table.dump().filter(({ pk }) => /^(T|GR|U|B)#/.test(pk.S))).toEqual([]);
    }));

  it("are refused in an operator's calls, a schedule and a sequence", () =>
    simulate({}, async (world) => {
      const { groups, schedules, sequences } = world.client();
      expectRefusal(await failure(groups.setLimits(key, {})), "limits", "must have concurrency or rateLimit");
      expectRefusal(await failure(groups.setLimits(key, { concurrency: 0 })), "limits.concurrency", "from 1 to 1000");
      expectRefusal(await failure(groups.setLimits(key, { ordered: true })), "limits.ordered", "not a known key");
      expectRefusal(await failure(groups.setLimits(key)), "limits", "it is missing");
      expectRefusal(await failure(groups.pause("")), "key", "1 to 200 bytes");
      expectRefusal(await failure(groups.describe(7)), "key", "must be text");
      const definition = { name: "s", queue: "q", activity: "echo", group: { key } };
      expectRefusal(await failure(schedules.put({ ...definition, cron: "@daily" })), "group", "must have");
      expectRefusal(await failure(sequences.create(definition)), "group", "must have");
      expect(storedAbout(world, key)).toEqual([]);
    }));

  it("fail a task that continues with them", () =>
    simulate({}, async (world) => {
      await serve(world, { step: (_input, ctx) => ctx.continueWith({ activity: "echo", group: { key } }) });
      const task = await world.client().submit(job({ activity: "step" }));
      expect((await failure(task.result())).message).toContain("group must have concurrency, rateLimit or ordered");
    }));

  it("include a key on a call", () =>
    simulate({}, async (world) => {
      expectRefusal(await failure(world.client().call(job({ unique: { key } }))), "unique", "not a known key");
    }));
});

describe("a task that is refused for another cause", () => {
  it("leaves no group and holds no key", () =>
    simulate({ config: { queues: [{ name: "q" }] } }, async (world) => {
      const client = world.client();
      await client.submit(job({ id: "taken" }));
      for (const keyed of [{ group: { key, concurrency: 1 } }, { unique: { key } }, { debounce }]) {
        expect(await failure(client.submit(job({ ...keyed, queue: "typo" })))).toMatchObject({
          code: "WORKER_UNAVAILABLE",
        });
        expect(await failure(client.submit(job({ ...keyed, id: "taken", input: "other" })))).toMatchObject({
          code: "ID_CONFLICT",
        });
      }
      expect(storedAbout(world, key)).toEqual([]);
    }));
});
