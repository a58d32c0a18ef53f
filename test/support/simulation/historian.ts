import { groupBy, sumOf } from "../../../shared/protocol/collections.ts";
import { MINUTE } from "../../../shared/protocol/limits.ts";
import { type Change, Ledger, reportedOutcome, startedBy } from "../promises/ledger.ts";
import type { World } from "../world/index.ts";

const FIGURES = ["started", "completed", "failed", "retried"] as const;

interface Happening {
  namespace: string;
  queue: string;
  activity: string;
  figure: (typeof FIGURES)[number];
  /** The docs say that the history may miss it, even where nothing goes wrong. */
  mayBeMissed: boolean;
}

/** Notes what really happens to tasks, by the table's writes, and holds the queues' histories to that. */
export class Historian {
  readonly #happenings: Happening[] = [];
  /** By the token of its run. */
  readonly #starts = new Map<string, Happening>();
  readonly #beganAt: number;

  constructor(private readonly world: World) {
    this.#beganAt = world.now;
    new Ledger(world).listeners.push((change) => change.kind === "T" && this.#see(change));
  }

  #note({ namespace, queue, activity }, figure: Happening["figure"], mayBeMissed = false): Happening {
    const happening = { namespace, queue, activity, figure, mayBeMissed };
    this.#happenings.push(happening);
    return happening;
  }

  #see(change: Change): void {
    const [before, after] = [change.before?.doc, change.after?.doc];
    if (!after?.status) return;
    const begun = startedBy(change);
    if (begun) this.#starts.set(begun.status.token, this.#note(begun, "started"));

    const wasRunning = before?.status?.state === "running";
    const { state, token } = after.status;
    const isNew = state !== before?.status?.state || after.createdAt !== before.createdAt;
    const hasFinished = state === "completed" || state === "failed";
    if (hasFinished && isNew) this.#note(after, state, after.request !== undefined && !wasRunning);
    if (!wasRunning || token === before.status.token) return;

    const outcome = reportedOutcome(this.world, change.call, before.status.token);
    const hasFailed = after.history?.at(-1)?.run === before.run;
    if (hasFailed && !hasFinished && state !== "cancelled") this.#note(after, "retried");
    const isCutShort = after.receipt !== before.status.token || ["timedOut", "handedBack"].includes(outcome?.type);
    const start = this.#starts.get(before.status.token);
    const isOfEarlierMinute = Math.floor(before.status.since / MINUTE) !== Math.floor(this.world.now / MINUTE);
    if (start && isCutShort && isOfEarlierMinute) start.mayBeMissed = true;
  }

  /** No count may be too high. With `exactly`, none may be too low, and no minute may be in doubt without cause. */
  async audit({ exactly }: { exactly: boolean }): Promise<void> {
    const { world } = this;
    const known = this.#happenings.slice();
    await world.until(() => world.functions.running === 0);
    for (const [{ namespace, queue }] of groupBy(known, (one) => JSON.stringify([one.namespace, one.queue]))) {
      const minutes = await world
        .client({ namespace })
        .queues.history(queue, { since: new Date(this.#beganAt - MINUTE) });
      const doubtful = minutes.slice(0, -1).find(({ incomplete }) => incomplete);
      const mayMissStart = known.some((one) => one.queue === queue && one.figure === "started" && one.mayBeMissed);
      if (exactly && doubtful && !mayMissStart)
        throw new Error(`The history of ${queue} is incomplete at ${doubtful.at}.`);

      const activities = new Set([
        ...known.map(({ activity }) => activity),
        ...minutes.flatMap(({ byActivity }) => Object.keys(byActivity)),
      ]);
      for (const activity of activities) {
        for (const figure of FIGURES) {
          const isIt = (one: Happening) =>
            one.namespace === namespace && one.queue === queue && one.activity === activity && one.figure === figure;
          const most = this.#happenings.filter(isIt).length;
          const least = exactly ? known.filter((one) => isIt(one) && !one.mayBeMissed).length : 0;
          const told = sumOf(minutes, ({ byActivity }) => byActivity[activity]?.[figure] ?? 0);
          if (told < least || told > most) {
            throw new Error(`The history of ${queue} has ${told} ${activity} ${figure}, and not ${least} to ${most}.`);
          }
        }
      }
    }
  }
}
