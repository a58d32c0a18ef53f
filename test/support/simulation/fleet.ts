import { SECOND } from "../../../shared/protocol/limits.ts";
import type { World, WorldWorker } from "../world/index.ts";
import { perform } from "./plots.ts";
import type { Weather } from "./weather.ts";

export const QUEUES = ["plain", "wide", "limited", "impatient"] as const;

/** Workers that come, go, die and freeze. Some offer the activity `rare`, and none `unserved`. */
export class Fleet {
  readonly #dice;
  readonly #serving = new Set<WorldWorker>();

  constructor(
    private readonly world: World,
    private readonly weather: Weather,
  ) {
    this.#dice = world.dice("fleet");
  }

  async churn(untilMs: number): Promise<void> {
    const { world, weather } = this;
    const dice = this.#dice;
    const leaving: Promise<void>[] = [];
    for (let count = dice.between(1, 2); count > 0; count--) this.#addAny();
    while (world.now < untilMs) {
      await world.sleep(dice.between(0, 4 * SECOND));
      const worker = dice.pick([...this.#serving]);
      if (!worker || (this.#serving.size < 3 && dice.chance(0.4))) this.#addAny();
      else if (weather.strikesNow("dying workers", 0.4)) {
        this.#serving.delete(worker);
        worker.kill();
      } else if (weather.strikesNow("freezing workers", 0.5)) {
        worker.freeze();
        leaving.push(world.sleep(dice.between(1, 3 * world.config.workerLease)).then(worker.thaw));
      } else if (dice.chance(0.3)) {
        this.#serving.delete(worker);
        leaving.push(worker.stop({ grace: dice.pick([0, 500, 5000]) }));
      }
    }
    await Promise.all(leaving);
  }

  /** Adds a worker that serves all that can be served. */
  async reinforce(): Promise<void> {
    const handler = perform(this.world);
    const activities = { common: handler, rare: handler };
    await this.world.worker({ queues: [...QUEUES], node: "north", concurrency: 3, activities });
  }

  /** Adds a one-slot worker for a while. */
  async lendSlot(ms: number): Promise<void> {
    const { world } = this;
    const activities = { common: perform(world) };
    const worker = world.newWorker({ queues: ["plain", "wide"], concurrency: 1, activities });
    try {
      await worker.start();
    } catch (error) {
      if (this.weather.fair) throw error;
      return worker.kill();
    }
    await world.sleep(ms);
    await worker.stop({ grace: 5 * SECOND });
  }

  /** Adds a worker that shares in the churn. */
  add(options: WorldWorker["options"]): void {
    const worker = this.world.newWorker(options);
    worker.start().then(
      () => this.#serving.add(worker),
      // Its process would exit.
      (error) => (this.weather.fair ? this.world.fail(error) : worker.kill()),
    );
  }

  #addAny(): void {
    const dice = this.#dice;
    const handler = perform(this.world);
    const queues = QUEUES.filter(() => dice.chance(0.6));
    this.add({
      queues: queues.length === 0 ? ["plain"] : dice.chance(0.5) ? queues : queues.toReversed(),
      node: dice.pick([undefined, "north", "south"]),
      concurrency: dice.pick([1, 1, 1, 2, 4, 70]),
      activities: dice.chance(0.5) ? { common: handler, rare: handler } : { common: handler },
    });
  }
}
