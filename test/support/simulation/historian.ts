import { groupBy, sumOf } from "../../../shared/protocol/collections.ts";
import { MINUTE } from "../../../shared/protocol/limits.ts";
import { type Change, invocationOf, Ledger, reportedOutcome, startedBy } from "../promises/ledger.ts";
import type { World } from "../world/index.ts";

const FIGURES = ["started", "completed", "failed", "retried"] as const;

interface Happening {
  namespace: string;
  queue: string;
  activity: string;
  figure: (typeof FIGURES)[number];
  minute: number;
  /** The docs say that the history may miss it, even where nothing goes wrong. */
  mayBeMissed: boolean;
}

/** A minute is in doubt only for a start that may have been missed, and always for a call that failed before its start. */
function checkDoubts(queue: string, minutes, missable: Happening[]): void {
  const mayMissStart = missable.some(({ figure }) => figure === "started");
  for (const { at, incomplete } of minutes.slice(0, -1)) {
    const hasFailedCall = missable.some(
      ({ figure, minute }) => figure === "failed" && minute === Date.parse(at) / MINUTE,
    );
    if (hasFailedCall && !incomplete) throw new Error(`The history of ${queue} hides a failed call at ${at}.`);
    if (incomplete && !hasFailedCall && !mayMissStart)
      throw new Error(`The history of ${queue} is incomplete at ${at}.`);
  }
}

/** Notes what really happens to tasks, by the table's writes, and holds the queues' histories to that. */
export class Historian {
  readonly #happenings: Happening[] = [];
  /** By the token of its run. */
  readonly #starts = new Map<string, Happening>();
  /** By worker, what its reports have stored, with the invocation that is to tally it. */
  readonly #reported = new Map<string, { happenings: Happening[]; invocation }[]>();
  readonly #leftAt = new Map<string, number>();
  readonly #beganAt: number;

  constructor(private readonly world: World) {
    this.#beganAt = world.now;
    new Ledger(world).listeners.push((change) => {
      if (change.kind === "T") this.#see(change);
      const isClosing = change.after?.item.phase?.S === "closed" && change.before?.item.phase?.S !== "closed";
      if (change.kind === "W" && isClosing) this.#leftAt.set(change.after.doc.id, world.now);
    });
  }

  #note({ namespace, queue, activity }, figure: Happening["figure"], mayBeMissed = false): Happening {
    const happening = { namespace, queue, activity, figure, minute: Math.floor(this.world.now / MINUTE), mayBeMissed };
    this.#happenings.push(happening);
    return happening;
  }

  #see(change: Change): void {
    const [before, after] = [change.before?.doc, change.after?.doc];
    if (!after?.status) return;
    const begun = startedBy(change);
    if (begun) this.#starts.set(begun.status.token, this.#note(begun, "started"));

    const noted = this.#happenings.length;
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

    const { worker } = before.status;
    const happenings = [...(start ? [start] : []), ...this.#happenings.slice(noted)];
    const report = outcome ? [{ happenings, invocation: invocationOf(this.world, change.call) }] : [];
    this.#reported.set(worker, [...(this.#reported.get(worker) ?? []), ...report]);
  }

  /** A report's counts are stored in its worker's item, so they are missed if that is closed while the report is under way. */
  #excuseLastReports(): void {
    for (const [worker, leftAt] of this.#leftAt) {
      const overtaken = (this.#reported.get(worker) ?? []).filter(({ invocation }) => leftAt <= invocation.endedAt);
      for (const happening of overtaken.flatMap(({ happenings }) => happenings)) happening.mayBeMissed = true;
    }
  }

  /** Slow calls can make a worker send an outcome again, and then nobody knows whether the first report has counted it. */
  #excuseRepeatedReports(): void {
    const tokens = this.world.invocations
      .filter((invocation) => invocation.function === "census")
      .flatMap(({ event }) => JSON.parse(event).args?.outcomes ?? [])
      .map(({ token }) => token);
    for (const [token, repeat] of groupBy(tokens, String)) {
      const start = repeat && this.#starts.get(token);
      if (start) start.mayBeMissed = true;
    }
  }

  /** No count may be too high. With `exactly`, none may be too low, and no minute may be in doubt without cause. */
  async audit({ exactly }: { exactly: boolean }): Promise<void> {
    const { world } = this;
    const known = this.#happenings.slice();
    // The heartbeats of a crowd overlap, so there may never be a moment in which no function runs.
    const underWay = world.invocations.filter(({ outcome }) => !outcome);
    await world.until(() => underWay.every(({ outcome }) => outcome));
    this.#excuseLastReports();
    this.#excuseRepeatedReports();
    for (const [{ namespace, queue }] of groupBy(known, (one) => JSON.stringify([one.namespace, one.queue]))) {
      const minutes = await world
        .client({ namespace })
        .queues.history(queue, { since: new Date(this.#beganAt - MINUTE) });
      const missable = known.filter((one) => one.namespace === namespace && one.queue === queue && one.mayBeMissed);
      if (exactly) checkDoubts(queue, minutes, missable);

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
