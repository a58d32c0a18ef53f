import { describe, expect } from "vitest";
import { crashPoints } from "../support/crash-points.ts";
import { job, serve, started, UNHURRIED } from "../support/stage.ts";

const SECRET = "ada@example.com";
const large = (letter) => SECRET.padEnd(257 * 1024, letter);
const isAboutObjects = ({ service, body }) => service === "s3" || /"O#|objects\./.test(body);
const isWrite = ({ operation }) => !["GetItem", "BatchGetItem", "Query", "ReceiveMessage"].includes(operation);

function expectNoSecret(world): void {
  const items = world.table.dump().filter((item) => JSON.stringify(item).includes(SECRET));
  expect(items.map(({ pk }) => pk.S)).toEqual([]);
  expect([...world.bucket.objects.keys()]).toEqual([]);
}

// The harness itself sees to it that no object goes while it is referred to, and that none outlasts its task.
describe("at every crash point", () => {
  crashPoints("an object goes from a producer through a child to a join, and another comes back", {
    workersDie: true,
    focus: isAboutObjects,
    arrange: (world) =>
      serve(world, {
        split: (input, ctx) => ctx.fork([{ activity: "echo", input }], { join: { activity: "join" } }),
        async join(_input, ctx) {
          for await (const { result } of ctx.children()) return result;
        },
      }),
    async act(world) {
      return (await world.client().submit(job({ activity: "split", input: large("i") }))).result();
    },
    check: (_world, result) => expect(result === large("i")).toBe(true),
  });

  crashPoints("a job with a fork, steps, a stream and a key is erased whole", {
    focus: isWrite,
    async arrange(world) {
      await serve(world, {
        async split(input, ctx) {
          await ctx.emit(SECRET);
          await ctx.step("s", () => SECRET);
          return ctx.fork([{ activity: "echo", input }], { join: { activity: "echo", input: SECRET } });
        },
      });
      const options = { tags: { SECRET }, unique: { key: SECRET } };
      const task = await world.client().submit(job({ activity: "split", input: large("i"), ...options }));
      await task.result();
      await world.sleep("1s");
      return task;
    },
    act: (_world, task) => task.delete(),
    check: expectNoSecret,
  });

  crashPoints("an unfinished job is cancelled, cleaned up once, and then erased", {
    config: UNHURRIED,
    focus: ({ body, operation }) => operation === "PutItem" && /"(J|T)#/.test(body),
    async arrange(world) {
      await serve(world, { undo() {} });
      const task = await world.client().submit(job({ activity: "hold", input: SECRET, cleanup: { activity: "undo" } }));
      await started(world);
      return task;
    },
    async act(world, task) {
      await task.delete();
      await world.until(() => !world.table.dump().some(({ pk }) => pk.S.startsWith("J#")), { within: "15m" });
    },
    check(world) {
      expect(world.runs.map(({ activity }) => activity)).toEqual(["hold", "undo"]);
      expectNoSecret(world);
    },
  });
});
