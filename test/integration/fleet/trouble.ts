import { describe, expect, it } from "vitest";
import { explainDeployment, lookAround, surveyQueues } from "../../../cli/explain/survey.ts";
import { Tracer } from "../../../cli/explain/tracer.ts";
import { job, serve, started } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";

/** All that `why` and the console would say: of the deployment, of the queue `q`, and of some tasks. */
async function findings(world: World, ...tasks) {
  const client = world.client();
  const around = await lookAround(client, {});
  const [queue] = await surveyQueues(client, around);
  const tracer = new Tracer(client, around);
  const ofTasks = await Promise.all(tasks.map(async (task) => tracer.explainTask(await task.describe())));
  return { deployment: explainDeployment(around.status, around), queue, tasks: ofTasks };
}

const reasons = (some) => some.map(({ reason }) => reason);

const throttleHeartbeats = (world: World) =>
  world.intercept(({ role, operation, subject }) =>
    role === "census" && operation === "UpdateItem" && subject.startsWith("W#") ? "throttle" : undefined,
  );
const failCensus = (world: World) =>
  world.intercept(({ functionName }) => (functionName?.endsWith("census") ? "fail" : undefined));

describe("while the control plane is in trouble, why", () => {
  it.each([
    ["TABLE_THROTTLED", throttleHeartbeats],
    ["WORKERS_CUT_OFF", failCensus],
  ])("says %s of workers that cannot be heard, until that is over", (reason, begin) =>
    simulate({}, async (world) => {
      await serve(world, {}, { concurrency: 2 });
      const running = await world.client().submit(job({ activity: "hold", timeout: "1h" }));
      await started(world);
      const end = begin(world);
      await world.sleep("3m");
      const before = await findings(world, running);
      expect(reasons([...before.deployment, ...before.queue.findings])).toEqual([reason, reason]);
      expect(before.tasks[0].facts.join()).toContain("may well be sound");

      const parked = await world.client().submit(job());
      const during = await findings(world, parked);
      expect(reasons([...during.queue.findings, ...during.tasks])).toEqual([reason, reason]);
      expect(JSON.stringify(during.queue.findings)).not.toMatch(/taskberth work /);

      end();
      await world.sleep("90s");
      expect(await findings(world)).toMatchObject({ deployment: [], queue: { level: "fine", findings: [] } });
    }),
  );

  it("calls no queue fine, and still says that one has no workers at all", () =>
    simulate({}, async (world) => {
      const worker = await serve(world);
      let calls = 0;
      world.intercept(({ role, service }) =>
        role !== "admin" && service === "dynamodb" && calls++ % 5 === 0 ? "throttle" : undefined,
      );
      await world.sleep("1m");
      expect((await findings(world)).queue).toMatchObject({ level: "slow", reason: "TABLE_THROTTLED" });

      await worker.stop();
      await world.client().submit(job());
      const [finding] = (await findings(world)).queue.findings;
      expect(finding.reason).toBe("NO_LIVE_POLLERS");
      expect(finding.facts.at(-1)).toContain("DynamoDB is throttling");
    }));
});
