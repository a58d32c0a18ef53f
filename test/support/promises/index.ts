import { DAY, MINUTE } from "../../../shared/protocol/limits.ts";
import type { World } from "../world/index.ts";
import { BrokenPromise } from "./broken.ts";
import { hasEnded, Ledger } from "./ledger.ts";
import { watchPromptness } from "./promptness.ts";
import { type Complaint, leftovers, strayInputs, strayPayloads, trueReason, unrest } from "./rest.ts";
import { Safety } from "./safety.ts";

export { BrokenPromise };

/** A message that a dead function held comes back after five minutes at most, and may set off as much again. */
const RECOVERY_MS = 12 * MINUTE;
/** Skips of 15 minutes, which is SQS's longest delay. */
const WIND_DOWN_SKIPS = 12;

/** Holds a world to the six promises of docs/architecture.md, from now on. A breach ends the test at once. */
export class Promises {
  readonly #ledger: Ledger;
  #disturbed = false;

  constructor(private readonly world: World) {
    this.#ledger = new Ledger(world);
    new Safety(world, this.#ledger);
    watchPromptness(world, this.#ledger, () => this.#troubled());
  }

  #troubled(): boolean {
    return this.#disturbed || this.world.calls.some(({ fault, reply }) => fault || reply?.status >= 429);
  }

  /** Says that messages or clocks may be off, so that a wake-up may take until the next check. */
  disturb(): void {
    this.#disturbed = true;
  }

  /** Waits until all that can happen has happened. Whatever still waits must say why, truly and aloud. */
  async atRest(): Promise<void> {
    const { world } = this;
    const ledger = this.#ledger;
    const complaint = () => first(unrest(world, ledger));
    await world.until(() => !complaint(), { within: RECOVERY_MS }).catch(() => raise(complaint()));
    for (const { doc: task } of [...ledger.unfinished.values()]) {
      if (task.status.state !== "parked") continue;
      const { reason } = await world.client({ namespace: task.namespace }).task(task.id).describe();
      if (reason !== trueReason(world, ledger, task)) raise([4, `task ${task.id} is described as ${reason}`]);
    }
  }

  /** Ends all work as an operator would, and sees that nothing is left behind. */
  async afterWork(): Promise<void> {
    const { world } = this;
    const ledger = this.#ledger;
    if (ledger.draining) await world.client().undrain();
    for (const { namespace, name } of ledger.schedules) await world.client({ namespace }).schedules.pause(name);
    const serving = world.workers.filter(({ actor, stopped }) => actor.state === "running" && !stopped);
    await Promise.all(serving.map((worker) => worker.stop({ grace: 0 })));

    // A sweep is dear, and most worlds wind down without one.
    const resumeTicks = world.outage("scheduler");
    for (let skips = 0; ; skips++) {
      if (skips === 2) resumeTicks();
      const live = [...ledger.unfinished.values()].filter(({ doc }) => !hasEnded(doc));
      await Promise.all(live.map(({ doc }) => world.client({ namespace: doc.namespace }).task(doc.id).cancel()));
      await world.sleep("1s");
      await world.until(() => world.functions.running === 0);
      const complaint = first(leftovers(world, ledger));
      if (!complaint) break;
      if (skips === WIND_DOWN_SKIPS) raise(complaint);
      await world.skip("15m");
    }

    // Only a fault leaves a payload behind, but any append may lose a race.
    if (!this.#troubled()) raise(first(strayPayloads(world, ledger)));
    const stray = () => first(strayPayloads(world, ledger)) ?? first(strayInputs(ledger));
    if (stray()) {
      resumeTicks();
      await world.skip(world.config.retention + 2 * DAY);
      await world.until(() => !stray()).catch(() => {});
    }
    raise(stray());
  }
}

function first(complaints: Iterable<Complaint>): Complaint | undefined {
  const [complaint] = complaints;
  return complaint;
}

function raise(complaint: Complaint | undefined): void {
  if (complaint) throw new BrokenPromise(...complaint);
}
