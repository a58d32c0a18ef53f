import { describe, expect } from "vitest";
import { collect } from "../../cli/output/listing.ts";
import { crashPoints } from "../support/crash-points.ts";
import { job, serve, started } from "../support/stage.ts";

const LARGE = "x".repeat(2000);

async function send(world, message) {
  world.queues.intake.send(message);
  const [{ id }] = world.queues.intake.messages;
  await world.sleep("300ms");
  return id;
}

async function expectOneRun(world, id) {
  await started(world);
  await world.until(() => world.queues.intake.messages.size === 0);
  expect(world.runs).toMatchObject([{ taskId: `intake:${id}`, input: LARGE }]);
  expect(await collect(world.client().intake.list())).toEqual([]);
}

describe("at every crash point", () => {
  crashPoints("an intake message makes one task", {
    arrange: (world) => serve(world),
    act: (world) => send(world, job({ input: LARGE })),
    check: expectOneRun,
  });

  crashPoints("an intake message that meets a drain makes one task after it", {
    arrange: (world) => world.client().drain(),
    act: (world) => send(world, job({ input: LARGE })),
    async check(world, id) {
      await world.client().undrain();
      await serve(world);
      await expectOneRun(world, id);
    },
  });

  crashPoints("an invalid intake message is set aside whole", {
    act: (world) => send(world, LARGE),
    check: async (world, id) => expect(await world.client().intake.describe(id)).toMatchObject({ body: LARGE }),
  });

  crashPoints("a replay makes one task", {
    config: { queues: [{ name: "other" }] },
    async arrange(world) {
      const id = await send(world, job({ input: LARGE }));
      world.redeploy({});
      await serve(world);
      return id;
    },
    act: (world, id) => world.client().intake.replay(id),
    check: (world, _task, id) => expectOneRun(world, id),
  });
});
