import { DeleteItemCommand } from "@aws-sdk/client-dynamodb";
import { describe, it } from "vitest";
import { HOUR } from "../../../shared/protocol/limits.ts";
import { expectTask, job, serve } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { several } from "./scene.ts";

/** A pool that is too large to be read whole, in which only two workers offer `echo`. They are given in roster order. */
async function largePool(world: World) {
  const others = await several(34, () => world.worker({ queues: ["q"], activities: { other() {} } }));
  const suitable = await several(2, () => serve(world));
  await world.sleep("3s");
  return { others, suitable: suitable.toSorted((a, b) => (a.id < b.id ? -1 : 1)) };
}

/** Leaves the queue's gate with a holder who does nothing, and these workers waiting at it. */
function waitAtGate(world: World, workers): void {
  const key = { pk: { S: "G#default#q#0" }, sk: { S: "G" }, v: { N: "1" } };
  const lease = { holder: { S: "slow" }, heldUntil: { N: String(world.now + HOUR) } };
  world.table.load([{ ...key, ...lease, wanting: { SS: workers.map(({ id }) => id) } }]);
}

async function removeVacancy(world: World, { id }): Promise<void> {
  const { dynamodb, resources } = world.platform();
  const { pk, sk } = world.table.dump().find((item) => item.pk.S.startsWith("V#") && item.sk.S.endsWith(id));
  await dynamodb.send(new DeleteItemCommand({ TableName: resources.tableName, Key: { pk, sk } }));
}

describe("the reason for a wait in a large pool", () => {
  it("counts a worker with room that waits at the gate behind many of other kinds", () =>
    simulate({}, async (world) => {
      const { others, suitable } = await largePool(world);
      await removeVacancy(world, suitable[1]);
      waitAtGate(world, [...others, suitable[1]]);
      await world.client().submit(job({ activity: "hold" }));
      await expectTask(await world.client().submit(job()), { state: "parked", reason: "DISPATCH_DELAYED" });
    }));

  it("does not lose sight of the compatible workers when the one that it found goes meanwhile", () =>
    simulate({}, async (world) => {
      const { suitable } = await largePool(world);
      const client = world.client();
      await client.submitMany([job({ activity: "hold" }), job({ activity: "hold" })]);
      const task = await client.submit(job());
      waitAtGate(world, [suitable[0]]);

      const isGateRead = ({ role, subject }) => role === "submit" && subject.startsWith("G#");
      world.intercept((call) => (isGateRead(call) ? { stallMs: 1000 } : undefined));
      const cordoning = world.sleep("500ms").then(() => client.workers.cordon(suitable[0].id));
      await expectTask(task, { reason: "POLLERS_AT_CAPACITY" });
      await cordoning;
    }));
});
