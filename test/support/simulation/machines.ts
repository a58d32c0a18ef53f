import { SECOND } from "../../../shared/protocol/limits.ts";
import type { World } from "../world/index.ts";
import type { Customers } from "./customers.ts";
import type { Fleet } from "./fleet.ts";
import { BREAKDOWN, perform } from "./plots.ts";

/** Three seeds in seven have machines with labels and resources, some of them broken. */
export const hasMachines = (seed: number) => seed % 7 < 3;

const QUEUES = ["plain", "wide"];
const LABELS = [
  { gpu: "a10g", vram: 24 },
  { gpu: "l4", vram: "24" },
  { gpu: "t4", vram: 16 },
];
const REQUIRES = [undefined, undefined, { gpu: "a10g" }, { gpu: ["l4", "t4"] }, { vram: { min: 24 } }, { vram: 24 }];
/** Enough failures in a row for a quarantine, even where other workers fail now and then. */
const BATCH = 16;
const FIRST_TRIAL_MS = 30 * SECOND;

/** Workers of the activity `render`, and the producers whose tasks require their labels and need their units. */
export class Machines {
  readonly #dice;
  /** The numbers of the machines whose `render` throws at once. */
  readonly #broken = new Set<number>();
  readonly #queue: string;

  constructor(
    private readonly world: World,
    private readonly fleet: Fleet,
    private readonly customers: Customers,
  ) {
    this.#dice = world.dice("machines");
    this.#queue = this.#dice.pick(QUEUES);
  }

  /** Adds the machines to the fleet, where they may stop, die and freeze like any worker. Most may be broken. */
  begin(): void {
    const dice = this.#dice;
    const count = dice.between(2, 4);
    const broken = Math.min(count - 1, dice.pick([0, 1, 1, 2, 3]));
    const handler = perform(this.world);
    for (let number = 0; number < count; number++) {
      if (number < broken) this.#broken.add(number);
      const render = (plot, ctx) =>
        this.#broken.has(number) ? Promise.reject(new Error(BREAKDOWN)) : handler(plot, ctx);
      this.fleet.add({
        queues: dice.chance(0.5) ? QUEUES : QUEUES.toReversed(),
        concurrency: dice.between(2, 4),
        labels: dice.pick(LABELS),
        resources: dice.pick([{ gpu: 2 }, { gpu: 4 }, { gpu: 4, disk: 2 }]),
        activities: { render, common: handler },
      });
    }
  }

  /** Submits, all at once, small and large tasks that contend for units. */
  async act(): Promise<void> {
    const dice = this.#dice;
    const submit = () => {
      const requires = dice.chance(0.05) ? { gpu: "h100" } : dice.pick(REQUIRES);
      const needs = dice.chance(0.1) ? { gpu: 1, disk: 1 } : { gpu: dice.pick([1, 1, 1, 2, 4]) };
      const options = { queue: dice.pick(QUEUES), activity: "render", requires, needs };
      return this.customers.submitSeveral(
        dice.between(1, 2),
        dice.chance(0.15) ? { ...options, needs: undefined } : options,
      );
    };
    await Promise.all([submit(), submit()]);
  }

  /** Submits enough plain tasks for a broken machine to be found out. */
  async renderBatch(count = BATCH): Promise<void> {
    const labelled = this.#dice.pick([{}, {}, { requires: this.#dice.pick(REQUIRES) }]);
    await this.customers.flood(count, [this.#queue], { activity: "render", node: undefined, ...labelled });
  }

  /** Mends some machines, has an operator restore others, and submits tasks once the rest are due for a trial. */
  async aftermath(): Promise<void> {
    const { world } = this;
    const dice = this.#dice;
    const quarantined = world.events.filter(({ type }) => type === "WorkerQuarantined");
    if (quarantined.length === 0) return;
    for (const number of [...this.#broken]) if (dice.chance(0.5)) this.#broken.delete(number);
    for (const { detail } of quarantined.filter(() => dice.chance(0.2))) {
      const restored = world.client().workers.restore(detail.worker);
      await restored.catch((error) => error.code === "NOT_FOUND" || Promise.reject(error));
    }
    await world.sleep(FIRST_TRIAL_MS);
    await this.renderBatch(BATCH / 2);
  }
}
