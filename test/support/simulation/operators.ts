import { SECOND } from "../../../shared/protocol/limits.ts";
import type { Dice } from "../world/dice.ts";
import type { World } from "../world/index.ts";
import { excusable } from "./customers.ts";
import { QUEUES } from "./fleet.ts";
import type { Weather } from "./weather.ts";

/** In two seeds of seven, two queues have a concurrency. It stays through deploys. */
export const hasQueueLimits = (seed: number) => seed % 7 === 2 || seed % 7 === 6;

export function newConfig(seed: number, dice: Dice, workerLease = dice.pick(["6s", "30s", "30s"])) {
  const limit = (concurrency: number) => (hasQueueLimits(seed) ? { concurrency } : {});
  return {
    workerLease,
    queues: [
      { name: "plain", taskEvents: dice.chance(0.5), metrics: true, ...limit(seed % 7) },
      { name: "wide", policy: "durable_pending", partitions: dice.between(1, 4), ...limit(2) },
      { name: "limited", rateLimit: { perSecond: dice.pick([0.5, 5]), burst: dice.pick([1, 3]) } },
      { name: "impatient", availabilityTimeout: "8s" },
    ].map((queue) => ({ ...queue, unservedAlarmAfter: "10s" })),
  };
}

/** Operators: each turns something on, and a little later off again. */
export class Operators {
  readonly #dice;
  readonly #client;
  readonly #undo: (() => Promise<unknown>)[] = [];

  constructor(
    private readonly world: World,
    private readonly weather: Weather,
  ) {
    this.#dice = world.dice("operators");
    this.#client = world.client();
  }

  async act(): Promise<void> {
    const { world } = this;
    const dice = this.#dice;
    const client = this.#client;
    const queue = dice.pick(QUEUES);
    const worker = dice.pick(world.workers)?.id;
    const cordon = (verb: string) => async () => {
      await (worker &&
        client.workers[verb](worker).catch((error) => error.code === "NOT_FOUND" || Promise.reject(error)));
    };
    const [on, off] = dice.pick([
      [() => client.queues.pause(queue), () => client.queues.resume(queue)],
      [
        () => client.queues.setRateLimit(queue, { perSecond: dice.pick([0, 2]) }),
        () => client.queues.setRateLimit(queue, null),
      ],
      [() => client.drain(), () => client.undrain()],
      [cordon("cordon"), cordon("uncordon")],
      [async () => world.redeploy(newConfig(world.seed, dice, `${world.config.workerLease}ms`))],
      [() => client.queues.describe(queue)],
    ]);
    const attempt = (change) => change().catch((error) => excusable(error, this.weather) || Promise.reject(error));
    await attempt(on);
    if (!off) return;
    this.#undo.push(off);
    await world.sleep(dice.between(0, 6 * SECOND));
    await attempt(off);
  }

  /** Turns everything off once more, since a fault may have stopped it the first time. */
  async restore(): Promise<void> {
    if (!this.weather.fair) for (const off of this.#undo) await off();
  }
}
