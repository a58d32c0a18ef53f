import { SECOND } from "../../../shared/protocol/limits.ts";
import type { World } from "../world/index.ts";
import { excusable, ignoreUntimely } from "./customers.ts";
import { newPlot } from "./plots.ts";
import type { Weather } from "./weather.ts";

export const hasBookings = (seed: number) => seed % 7 < 3;

const ENDINGS = ["plain", "flaky", "rejected", "doomed", "forgotten", "chain", "fork"] as const;

/** Producers of jobs that have steps and a cleanup. They approve, cancel and retry them. `Cleanups` checks the rest. */
export class Bookings {
  readonly #dice;
  readonly #client;
  #count = 0;

  constructor(
    private readonly world: World,
    private readonly weather: Weather,
  ) {
    this.#dice = world.dice("bookings");
    this.#client = world.client({ role: "producer" });
  }

  act(): Promise<void> {
    return this.#run().catch((error) => (excusable(error, this.weather) ? undefined : ignoreUntimely(error)));
  }

  async #run(): Promise<void> {
    const dice = this.#dice;
    const id = `booking${++this.#count}`;
    const pause = () => this.world.sleep(dice.between(0, 4 * SECOND));
    const input = { ...newPlot(dice, id, dice.pick(ENDINGS)), books: true };
    const cleanup = { activity: "common", input: newPlot(dice, `${id}.undo`, dice.pick(["plain", "flaky", "chain"])) };
    const group = dice.pick([undefined, { key: "bookings", ordered: true }]);
    const options = { group, cleanup, retry: { initialDelay: 0 }, maxWorkerLosses: 1000 };
    const task = await this.#client.submit({ id, queue: "plain", activity: "common", input, ...options });
    await pause();
    if (dice.chance(0.7)) await task.resume(id, { key: "go" }).catch(ignoreUntimely);
    if (dice.chance(0.5)) await pause().then(() => task.cancel());
    for (let tries = dice.between(0, 3); tries > 0; tries--) {
      await pause().then(() => task.retry().catch(ignoreUntimely));
    }
  }
}
