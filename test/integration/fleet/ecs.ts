// A model of an ECS service. The world's workers have no container agent, so this also speaks for them: it adds `fleet`
// and `surplus` to their requests, as the SDKs do on ECS.
import { MINUTE, SECOND } from "../../../shared/protocol/limits.ts";
import type { World } from "../../support/world/index.ts";

/** AWS documents when a service is blocked, but not which of its tasks are refused then. */
export const REFUSALS = {
  "every task": () => true,
  "tasks that are not yet protected": ({ isProtected }) => !isProtected,
  "tasks of the old version": ({ isOld }) => isOld,
};

export function ecsService(world: World, options, isRefused = REFUSALS["every task"]) {
  const tasks = new Set<{ worker; isOld?: boolean; isProtected?: boolean; askAt: number; refusedAt?: number }>();
  const service = { tasks, desiredCount: 0, launch, run };

  const awsClient = world.awsClient.bind(world);
  world.awsClient = (name, actor) => {
    const client = awsClient(name, actor);
    const send = (command, sendOptions) => {
      const task = [...tasks].find(({ worker }) => worker.actor === actor);
      if (task && name === "lambda") {
        const request = JSON.parse(command.input.Payload);
        if (request.op === "register") request.args.fleet = "service";
        if (request.args.heartbeat && world.now - task.refusedAt < 150 * SECOND) request.args.heartbeat.surplus = true;
        command.input.Payload = JSON.stringify(request);
      }
      return client.send(command, sendOptions);
    };
    return Object.create(client, { send: { value: send } });
  };

  async function launch(count: number) {
    service.desiredCount = count;
    for (const task of tasks) task.isOld = true;
    for (let each = 0; each < count; each++) {
      const worker = world.newWorker(options);
      tasks.add({ worker, askAt: 0 });
      await worker.start();
    }
  }

  function protect(task) {
    const isBusy = world.runs.some(
      ({ worker, endedAt = world.now }) => worker === task.worker && world.now - endedAt < 5 * SECOND,
    );
    if (!isBusy) Object.assign(task, { isProtected: false, askAt: 0 });
    if (!isBusy || world.now < task.askAt) return;
    const others = [...tasks].filter((other) => other !== task && other.isProtected);
    if (others.length >= service.desiredCount && isRefused(task)) {
      Object.assign(task, { refusedAt: world.now, askAt: world.now + MINUTE });
    } else Object.assign(task, { isProtected: true, refusedAt: undefined, askAt: world.now + 10 * MINUTE });
  }

  /** Lets one minute pass, at the end of which the scheduler stops what it may. */
  async function run() {
    for (let step = 0; step < 12; step++) {
      await world.sleep("5s");
      tasks.forEach(protect);
    }
    for (const task of tasks) {
      const isUnwanted = task.isOld || ![...tasks].some(({ isOld }) => isOld);
      if (task.isProtected || !isUnwanted || tasks.size <= service.desiredCount) continue;
      tasks.delete(task);
      await task.worker.stop();
    }
  }

  return service;
}
