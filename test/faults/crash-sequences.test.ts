import { describe, expect } from "vitest";
import { crashPoints } from "../support/crash-points.ts";
import { serve, started } from "../support/stage.ts";

const stateOf = (world) => world.client().sequences.describe("log");
const reach = (world, checkpoint) => world.until(async () => (await stateOf(world)).checkpoint === checkpoint);
const inputsRun = (world) => world.runs.map(({ input }) => input);
const stored = (world) => world.table.dump().filter(({ pk, ttl }) => /^S[AID]#/.test(pk.S) && !ttl);

async function create(world) {
  const { sequences } = world.client();
  await sequences.create({ name: "log", queue: "q", activity: "item" });
  return sequences;
}

/** Two items, one at a time. The first has just started, and its first run ends as `first` says. */
async function firstItemRunning(world, first) {
  const sequences = await create(world);
  const item = (_, ctx) => (world.runs.length === 1 ? world.sleep("100ms").then(() => first(ctx)) : "ok");
  await serve(world, { item }, { concurrency: 2 });
  await sequences.append("log", ["a", "b"]);
  await started(world);
  return sequences;
}

async function firstItemBlocked(world) {
  const sequences = await firstItemRunning(world, (ctx) => ctx.reject("bad"));
  await world.sleep("1s");
  return sequences;
}

describe("at every crash point", () => {
  crashPoints("an append takes its indexes once, and leaves no hole", {
    async arrange(world) {
      const sequences = await create(world);
      await sequences.stop("log");
      return sequences;
    },
    act: (_world, sequences) => sequences.append("log", ["a", "b"]),
    async check(world, answer, sequences) {
      expect([answer, await sequences.append("log", ["c"])]).toEqual([
        { first: 1, last: 2 },
        { first: 3, last: 3 },
      ]);
      await world.skip("2h");
      await world.until(() => world.table.dump().every(({ pk }) => !pk.S.startsWith("SA#")));
      await serve(world, { item: () => "ok" });
      await sequences.start("log");
      await reach(world, 3);
      expect(inputsRun(world)).toEqual(["a", "b", "c"]);
    },
  });

  crashPoints("a finished item moves the checkpoint and starts the next, and the inputs go", {
    arrange: (world) => firstItemRunning(world, () => "ok"),
    act: (world) => started(world, 2),
    async check(world) {
      await reach(world, 2);
      expect(inputsRun(world)).toEqual(["a", "b"]);
      await world.until(() => stored(world).length === 0);
    },
  });

  crashPoints("a failed item blocks, and is announced once", {
    arrange: (world) => firstItemRunning(world, (ctx) => ctx.reject("bad")),
    act: (world) => world.sleep("200ms"),
    async check(world) {
      const events = () => world.events.filter(({ type }) => type === "SequenceBlocked");
      await world.until(() => events().length > 0);
      expect(new Set(events().map(({ detail }) => detail.eventId)).size).toBe(1);
      expect([await stateOf(world), inputsRun(world)]).toMatchObject([{ checkpoint: 0, blockedAt: 1 }, ["a"]]);
    },
  });

  crashPoints("a blocked item that is retried runs once more", {
    async arrange(world) {
      const sequences = await firstItemBlocked(world);
      await sequences.stop("log");
      return sequences;
    },
    act: (_world, sequences) => sequences.retry("log", 1),
    async check(world) {
      await reach(world, 1);
      expect(inputsRun(world)).toEqual(["a", "a"]);
    },
  });

  crashPoints("a blocked item that is skipped lets the checkpoint move, and its task expire", {
    async arrange(world) {
      const sequences = await firstItemBlocked(world);
      await sequences.stop("log");
      return sequences;
    },
    act: (_world, sequences) => sequences.skip("log", 1),
    async check(world, _, sequences) {
      await sequences.start("log");
      await reach(world, 2);
      expect(inputsRun(world)).toEqual(["a", "b"]);
      await world.until(() => world.table.dump().every(({ pk, ttl }) => ttl || !pk.S.includes("#seq:")));
    },
  });

  crashPoints("a deleted sequence leaves nothing that would stay for ever", {
    arrange: firstItemBlocked,
    act: (_world, sequences) => sequences.delete("log"),
    async check(world) {
      await expect(stateOf(world)).rejects.toMatchObject({ code: "NOT_FOUND" });
      await world.until(() => world.table.dump().every(({ pk, ttl }) => ttl || !/^S|#seq:/.test(pk.S)));
    },
  });
});
