import { SECOND } from "../../../shared/protocol/limits.ts";
import type { World } from "../world/index.ts";
import { type Customers, excusable } from "./customers.ts";
import type { Weather } from "./weather.ts";

/** Two seeds in three have groups, unique keys and debouncing. */
export const hasTenants = (seed: number) => seed % 3 !== 0;

/** One in four of those has a group that holds ten permits or more. */
const hasBusyGroup = (seed: number) => seed % 12 === 4 || seed % 12 === 10;
const RUSH = 24;

/** Producers whose tasks belong to groups, and the operators who pause and override those groups. */
export class Tenants {
  readonly #dice;
  readonly #groups;
  readonly #client;
  readonly #undo: (() => Promise<unknown>)[] = [];

  constructor(
    private readonly world: World,
    private readonly weather: Weather,
    private readonly customers: Customers,
  ) {
    const dice = world.dice("tenants");
    const rateLimit = { perSecond: dice.pick([0.5, 2, 5]), burst: dice.pick([1, 2]) };
    const groups = [
      { key: "capped", concurrency: dice.between(1, 2) },
      { key: "ordered", ordered: true },
      { key: "paced", rateLimit, concurrency: dice.pick([undefined, 2]) },
    ];
    this.#dice = dice;
    // Few groups to a seed, so that their tasks meet.
    this.#groups = [dice.pick(groups), dice.pick(groups)];
    if (hasBusyGroup(world.seed)) {
      const ample = dice.pick([undefined, { perSecond: 30, burst: 30 }]);
      this.#groups[0] = { key: "busy", concurrency: dice.between(10, 14), rateLimit: ample };
    }
    this.#client = world.client();
  }

  async act(): Promise<void> {
    const dice = this.#dice;
    const group = dice.pick(this.#groups);
    const roll = dice.random();
    const limits = group.key === "capped" && dice.chance(0.15) ? { concurrency: 3 } : {};
    if (roll < 0.6) await this.customers.submitSeveral(dice.between(1, 4), { group: { ...group, ...limits } });
    else if (roll < 0.8) await this.customers.act("meddle");
    else await this.#operate(group.key);
  }

  /** Submits more tasks at once than the busy group has permits, if this seed has that group. */
  async rush(): Promise<void> {
    const [group] = this.#groups;
    if (group.key === "busy") await this.customers.flood(RUSH, ["plain", "wide"], { group });
  }

  /** Turns everything off once more, since a fault may have stopped it the first time. */
  async restore(): Promise<void> {
    if (!this.weather.fair) for (const off of this.#undo) await off();
  }

  async #operate(key: string): Promise<void> {
    const dice = this.#dice;
    const { groups } = this.#client;
    const limits = dice.pick([{ concurrency: 1 }, { concurrency: 3 }, { rateLimit: { perSecond: dice.pick([0, 1]) } }]);
    const [on, off] = dice.pick([
      [() => groups.pause(key), () => groups.resume(key)],
      [() => groups.setLimits(key, limits), () => groups.setLimits(key, null)],
    ]);
    const attempt = (change) => change().catch((error) => excusable(error, this.weather) || Promise.reject(error));
    this.#undo.push(off);
    await attempt(on);
    await this.world.sleep(dice.between(0, 6 * SECOND));
    await attempt(off);
  }
}
