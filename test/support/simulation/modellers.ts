import { batch } from "../../../sdk/index.ts";
import type { World } from "../world/index.ts";
import { type Customers, excusable, ignoreUntimely } from "./customers.ts";
import type { Fleet } from "./fleet.ts";
import { perform } from "./plots.ts";
import type { Weather } from "./weather.ts";

export const hasModellers = (seed: number) => seed % 5 >= 3;

const QUEUES = ["plain", "wide"];
/** None of these has a short timeout, which a slow neighbour in its batch would use up. */
const KINDS = ["plain", "plain", "plain", "flaky", "doomed", "rejected", "sleeper", "chain", "fork"] as const;
/** No worker has this label. */
const RETIRED = { build: "v1" };

/** Workers that run batches, producers whose tasks have affinity, and an operator who moves anybody's tasks. */
export class Modellers {
  readonly #dice;
  readonly #client;

  constructor(
    private readonly world: World,
    private readonly weather: Weather,
    private readonly fleet: Fleet,
    private readonly customers: Customers,
  ) {
    this.#dice = world.dice("modellers");
    this.#client = world.client({ role: "producer" });
  }

  begin(): void {
    for (let count = this.#dice.between(2, 3); count > 0; count--) this.fleet.add(this.#newWorker());
  }

  async act(): Promise<void> {
    const dice = this.#dice;
    const submit = () => {
      const affinity = { key: dice.pick(["a", "b", "c"]), wait: dice.pick([undefined, "500ms", "2s"]) };
      const requires = dice.chance(0.2) ? RETIRED : undefined;
      const options = { queue: dice.pick(QUEUES), activity: "embed", node: undefined, affinity, requires };
      return this.customers.submitSeveral(dice.between(1, 3), options, dice.pick(KINDS));
    };
    await Promise.all([submit(), this.#moveAny(), this.world.sleep(dice.between(0, 1000)).then(() => this.#moveAny())]);
  }

  /** Adds a worker that stays, and moves what is pinned to the retired build. The customers' audit wants their results. */
  async restore(): Promise<void> {
    await this.world.worker(this.#newWorker());
    const pinned = this.customers.orders.filter(({ request }) => request.requires === RETIRED);
    for (const { id } of pinned) await this.#client.task(id).move({ requires: null }).catch(ignoreUntimely);
  }

  async #moveAny(): Promise<void> {
    const dice = this.#dice;
    const order = dice.pick(this.customers.orders.slice(-12));
    const move = dice.pick([
      { queue: dice.pick(QUEUES) },
      { priority: dice.between(1, 5) },
      { requires: null, node: null },
    ]);
    const ignore = (error) => excusable(error, this.weather) || ignoreUntimely(error);
    if (order) await this.#client.task(order.id).move(move).catch(ignore);
  }

  #newWorker() {
    const dice = this.#dice;
    const common = perform(this.world);
    const throwsWhole = dice.chance(0.5);
    const embed = batch({ size: 2, wait: "50ms" }, (items) =>
      Promise.all(
        items.map(({ input, ctx }) =>
          common(input, ctx).catch((error) => (throwsWhole ? Promise.reject(error) : error)),
        ),
      ),
    );
    const queues = dice.chance(0.5) ? QUEUES : QUEUES.toReversed();
    return { queues, concurrency: dice.between(2, 3), warmKeys: dice.between(1, 2), activities: { embed, common } };
  }
}
