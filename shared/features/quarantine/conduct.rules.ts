// A worker's conduct is its record of failing, by activity. A worker that has not failed has none, and writes none.
import * as z from "zod";
import { canonicalJson } from "../../protocol/json.ts";
import { HOUR, MINUTE, SECOND } from "../../protocol/limits.ts";
import { quote, trim } from "../../protocol/text.ts";

/** A streak quotes the start of its last error, until that task is deleted. */
const QUOTED_LENGTH = 80;
const ERASED = "(deleted)";

const quarantineSchema = z.object({
  since: z.number(),
  /** The evidence, as a sentence. */
  summary: z.string(),
  /** From when it may be given one task, and how many it has been given. */
  trialAt: z.number(),
  trials: z.number(),
});

/** A worker's failures at one activity since it last succeeded at it. */
const streakSchema = z.object({
  /** How many different tasks failed, and how many of those had no attempt left. */
  failures: z.number(),
  final: z.number(),
  /** When the first and the last of those runs began. */
  firstAt: z.number(),
  lastAt: z.number(),
  message: z.string(),
  /** How many of the tasks have since succeeded elsewhere, and some of the workers that they did so on. */
  redone: z.number(),
  witnesses: z.array(z.string()),
  /** One of those has failed lately too, so a few failures in a row may be chance. */
  noisy: z.boolean().optional(),
  quarantine: quarantineSchema.optional(),
});
export type Streak = z.output<typeof streakSchema>;

export const conductSchema = z.array(
  z.object({
    queue: z.string(),
    activity: z.string(),
    streak: streakSchema.optional(),
    /** When its last streak ended. */
    recoveredAt: z.number().optional(),
  }),
);
export type Conduct = z.output<typeof conductSchema>;
type Entry = Conduct[number];

export interface Work {
  queue: string;
  activity: string;
}

export const entryFor = (conduct: Conduct, { queue, activity }: Work): Entry | undefined =>
  conduct.find((entry) => entry.queue === queue && entry.activity === activity);

export const streakAt = (conduct: Conduct, work: Work): Streak | undefined => entryFor(conduct, work)?.streak;
export const isQuarantined = (conduct: Conduct, work: Work): boolean =>
  streakAt(conduct, work)?.quarantine !== undefined;

export function quarantinesIn(conduct: Conduct) {
  return conduct.flatMap(({ queue, activity, streak }) =>
    streak?.quarantine ? [{ queue, activity, ...streak.quarantine }] : [],
  );
}

/** Every write of a worker is billed on its conduct too, so only the latest entries are kept, beside quarantines. */
const MOST_ENTRIES = 32;
const REMEMBERED_MS = HOUR;

function withEntry(conduct: Conduct, { queue, activity }: Work, fields: Omit<Entry, keyof Work>, now: number): Conduct {
  const isRecent = ({ streak, recoveredAt = 0 }: Entry) => streak !== undefined || now - recoveredAt < REMEMBERED_MS;
  const others = conduct.filter((entry) => entry !== entryFor(conduct, { queue, activity }) && isRecent(entry));
  const kept = others.filter(({ streak }, index) => index < MOST_ENTRIES - 1 || streak?.quarantine);
  return [{ queue, activity, ...fields }, ...kept];
}

export const withStreak = (conduct: Conduct, work: Work, streak: Streak, now: number): Conduct =>
  withEntry(conduct, work, { streak }, now);

/** Ends a streak, and with it any quarantine. */
export function recover(conduct: Conduct, work: Work, now: number): Conduct {
  return streakAt(conduct, work) ? withEntry(conduct, work, { recoveredAt: Math.ceil(now) }, now) : conduct;
}

export interface Failure {
  startedAt: number;
  message: string;
  final: boolean;
}

export function withFailure(
  conduct: Conduct,
  work: Work,
  { startedAt, message, final }: Failure,
  now: number,
): Conduct {
  const none = { failures: 0, final: 0, firstAt: startedAt, lastAt: startedAt, redone: 0, witnesses: [] };
  const before = streakAt(conduct, work) ?? none;
  const streak = {
    ...before,
    failures: before.failures + 1,
    final: before.final + (final ? 1 : 0),
    firstAt: Math.min(before.firstAt, startedAt),
    lastAt: Math.max(before.lastAt, startedAt),
    message: trim(message, QUOTED_LENGTH),
  };
  return withStreak(conduct, work, streak, now);
}

/** Whether a worker has been failing at any time since then. In an outage that all share, each has. */
export function wasFailingSince(conduct: Conduct, work: Work, time: number): boolean {
  const entry = entryFor(conduct, work);
  return entry !== undefined && (entry.recoveredAt ?? Number.POSITIVE_INFINITY) > time;
}

const MOST_WITNESSES = 5;

/** Notes that a task of a streak has succeeded on another worker, unless that shows nothing about this one. */
export function withWitness(
  conduct: Conduct,
  work: Work,
  witness: { id: string; conduct: Conduct },
  { failedAt, now }: { failedAt: number; now: number },
): Conduct {
  const streak = streakAt(conduct, work);
  // A single failure is the usual case, and is not worth a write.
  if (!streak || streak.quarantine || streak.failures < 2 || failedAt < streak.firstAt) return conduct;
  if (wasFailingSince(witness.conduct, work, streak.lastAt)) return conduct;
  const witnesses = [...new Set([...streak.witnesses, witness.id])].slice(0, MOST_WITNESSES);
  const noisy = streak.noisy || wasFailingSince(witness.conduct, work, now - REMEMBERED_MS);
  return withStreak(conduct, work, { ...streak, redone: streak.redone + 1, witnesses, noisy }, now);
}

/** Where one run in five fails by chance, ten in a row do so once in ten million. */
const FAILURES_NEEDED = { usually: 5, amidNoise: 10 };
const REDONE_NEEDED = 3;

const others = (count: number) => (count === 1 ? "another worker" : `${count} others`);

/** What the tasks of a streak have shown by succeeding elsewhere, if that is enough to blame the worker. */
export function evidenceOfRetries({ failures, redone, witnesses, noisy }: Streak): string | undefined {
  const isEnough = redone >= REDONE_NEEDED && failures >= FAILURES_NEEDED[noisy ? "amidNoise" : "usually"];
  return isEnough ? `${others(witnesses.length)} completed ${redone} of those tasks` : undefined;
}

/** Tasks with no attempt left never run elsewhere, so after every so many of them their neighbours are looked at. */
const FINAL_FAILURES_NEEDED = 20;
const NEIGHBOURS_NEEDED = 5;

export function isWorthComparing(before: Streak | undefined, after: Streak): boolean {
  return Math.floor(after.final / FINAL_FAILURES_NEEDED) > Math.floor((before?.final ?? 0) / FINAL_FAILURES_NEEDED);
}

/** Another worker, with the times at which the runs that it now has began. */
export interface Peer {
  conduct: Conduct;
  runsSince: readonly number[];
}

/** What other workers have shown meanwhile: most have not failed, and they have completed tasks like these. */
export function evidenceOfNeighbours(work: Work, { firstAt }: Streak, peers: readonly Peer[], completed: number) {
  // A worker that has been busy with older runs all along has not met what this one has.
  const tested = peers.filter(({ runsSince }) => runsSince.length === 0 || runsSince.some((time) => time >= firstAt));
  const faultless = tested.filter(({ conduct }) => !wasFailingSince(conduct, work, firstAt)).length;
  const isEnough = completed >= NEIGHBOURS_NEEDED && 2 * faultless > peers.length;
  return isEnough ? `${others(faultless)} failed none, and ${completed} like them were completed` : undefined;
}

const TRIAL_WAIT_MS = { first: 30 * SECOND, longest: 10 * MINUTE };

export function newQuarantine(workerName: string, { failures, message }: Streak, evidence: string, now: number) {
  const summary = `${workerName} failed ${failures} of ${failures} with ${quote(message)}; ${evidence}`;
  return { since: now, summary, trialAt: now + TRIAL_WAIT_MS.first, trials: 0 };
}

/** Takes the trial that is due, and sets a later time for the next. Undefined where none is due. */
export function takeTrial(conduct: Conduct, work: Work, now: number): Conduct | undefined {
  const streak = streakAt(conduct, work);
  if (!streak?.quarantine || streak.quarantine.trialAt > now) return undefined;
  const trials = streak.quarantine.trials + 1;
  const trialAt = now + Math.min(TRIAL_WAIT_MS.longest, TRIAL_WAIT_MS.first * 2 ** trials);
  return withStreak(conduct, work, { ...streak, quarantine: { ...streak.quarantine, trials, trialAt } }, now);
}

/** The conduct without what it quotes of these errors, or the same conduct where it quotes none of them. */
export function withoutErrorsOf(conduct: Conduct, messages: readonly string[]): Conduct {
  const quoted = messages.map((message) => trim(message, QUOTED_LENGTH)).filter((message) => message !== "");
  const erase = ({ message, quarantine, ...others }: Streak): Streak => {
    const blank = (summary: string, one: string) => summary.replaceAll(quote(one), quote(ERASED));
    const summary = quoted.reduce(blank, quarantine?.summary ?? "");
    return {
      ...others,
      message: quoted.includes(message) ? ERASED : message,
      quarantine: quarantine && { ...quarantine, summary },
    };
  };
  const erased = conduct.map((entry) => (entry.streak ? { ...entry, streak: erase(entry.streak) } : entry));
  return canonicalJson(erased) === canonicalJson(conduct) ? conduct : erased;
}
