import { upTo } from "../protocol/collections.ts";
import type { Clauses, Expression, Item, Update } from "../table/expression.ts";
import { anyOf, EXISTS, expr, named } from "../table/expression.ts";
import type { Table } from "../table/table.ts";
import { slotPath, workerKey } from "./slots.store.ts";
import { type Increment, minuteOf, TALLY_MINUTES, type Tally } from "./tallies.rules.ts";
import type { Profile } from "./worker.rules.ts";

const PREFIX = "~";
const EMPTY = { M: {} };

/** Minutes are counted from the worker's registration, to keep their names short. */
const nameOf = ({ registeredAt }: Profile, minute: number) => PREFIX + (minute - minuteOf(registeredAt)).toString(36);

const pathOf = (worker: Profile, minute: number) => named(nameOf(worker, minute));

function opening(worker: Profile, minute: number): Expression {
  return expr`${pathOf(worker, minute)} = if_not_exists(${pathOf(worker, minute)}, ${EMPTY})`;
}

export function talliesIn(item: Item, { registeredAt }: Profile): Tally[] {
  const attributes = Object.entries(item).filter(([name]) => name.startsWith(PREFIX));
  return attributes.map(([name, { M = {} }]) => ({
    minute: minuteOf(registeredAt) + Number.parseInt(name.slice(PREFIX.length), 36),
    counters: Object.fromEntries(Object.entries(M).map(([counter, { N }]) => [counter, Number(N)])),
  }));
}

/** The attributes with which a worker's item begins. */
export function firstTallies(worker: Profile): Item {
  return Object.fromEntries([0, 1].map((ahead) => [nameOf(worker, minuteOf(worker.registeredAt) + ahead), EMPTY]));
}

/** How many increments fit in a renewal's expression, which also grows with the worker's queues. */
export const incrementsPerWrite = ({ queues }: Profile): number => 44 - queues.length;

/** A worker with banks keeps the times of its latest writes of increments, newest first. It has three reports under way. */
const STAMPS = 6;
const stamp = (index: number) => named(`t${index}`);

/**
 * Adding is not safe to apply twice, so the write must be refused when it is resent. Usually it frees a slot, which can
 * be done only once. A worker with banks has its slots elsewhere, so there the write's time must differ from the three
 * latest, and be later than the three before those.
 */
function onlyOnce(worker: Profile, { token, at }: Addition): { set: Clauses; when: Clauses } {
  if (worker.banks === undefined) return { set: [], when: [expr`attribute_exists(${slotPath(token)})`] };
  const time = at - worker.registeredAt;
  const shifts = upTo(STAMPS - 1).map((index) => expr`${stamp(index + 1)} = if_not_exists(${stamp(index)}, ${0})`);
  const isNew = (index: number) =>
    anyOf(
      expr`attribute_not_exists(${stamp(index)})`,
      index < STAMPS / 2 ? expr`${stamp(index)} <> ${time}` : expr`${stamp(index)} < ${time}`,
    );
  return { set: [expr`${stamp(0)} = ${time}`, ...shifts], when: upTo(STAMPS).map(isNew) };
}

/** What a report adds to its worker's tallies. It is applied once at most, however often it is tried. */
export interface Addition {
  increments: readonly Increment[];
  /** That of a slot which the same renewal frees. */
  token: string;
  at: number;
}

const minutesOf = (increments: readonly Increment[]) => [...new Set(increments.map(({ minute }) => minute))];

/** The part of a renewal that makes any addition, opens the coming minute's tally, and drops the oldest. */
export function tallying(worker: Profile, now: number, addition?: Addition) {
  const { increments = [] } = addition ?? {};
  const present = minuteOf(now);
  const added = minutesOf(increments);
  // One write cannot both open or drop a tally and add to it.
  const isUntouched = (minute: number) => !added.includes(minute);
  const sums = increments.map(({ minute, counter, by }) => {
    const path = expr`${pathOf(worker, minute)}.${named(counter)}`;
    return expr`${path} = if_not_exists(${path}, ${0}) + ${by}`;
  });
  const openings = [present, present + 1].filter(isUntouched).map((minute) => opening(worker, minute));
  const areOpen = added.map((minute) => expr`attribute_exists(${pathOf(worker, minute)})`);
  const guard = addition ? onlyOnce(worker, addition) : { set: [], when: [] };
  return {
    set: [...sums, ...openings, ...guard.set],
    remove: [present - TALLY_MINUTES - 1].filter(isUntouched).map((minute) => pathOf(worker, minute)),
    when: [...areOpen, ...guard.when],
  } satisfies Update;
}

/** Opens the tallies that an addition needs. They are missing only where the worker has been silent for a minute. */
export async function openTallies(table: Table, worker: Profile, { increments }: Addition): Promise<void> {
  const set = minutesOf(increments).map((minute) => opening(worker, minute));
  await table.requests.update(workerKey(worker.id), { set, when: [EXISTS], returning: "NONE" });
}

/** Heartbeats that are minutes apart leave empty tallies behind, of a few bytes each. */
const MOST_EMPTY_TALLIES = 24;

/** Drops the tallies that no renewal has dropped in its turn, because the worker was silent then. */
export async function dropStaleTallies(table: Table, worker: Profile & { tallies: Tally[] }, now: number) {
  const stale = worker.tallies.filter(({ minute }) => minute < minuteOf(now) - TALLY_MINUTES - 1);
  const hasCounts = stale.some(({ counters }) => Object.keys(counters).length > 0);
  if (!hasCounts && stale.length < MOST_EMPTY_TALLIES) return;
  const remove = stale.map(({ minute }) => pathOf(worker, minute));
  await table.requests.update(workerKey(worker.id), { remove, when: [EXISTS], returning: "NONE" });
}
