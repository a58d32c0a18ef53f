import { inParallel } from "../../parallel.ts";
import { upTo } from "../../protocol/collections.ts";
import { SECOND } from "../../protocol/limits.ts";
import type { Address } from "../../rules/address.ts";
import type { Lane } from "../../rules/backlog.ts";
import type { Front } from "../../rules/plan.ts";
import { isIn, type Task, type TaskIn } from "../../rules/task.ts";
import { afterRow, inLane, placeKey, type Row, readRows, rowKey } from "../../store/backlog.ts";
import { type Found, fenceTask, findTasks } from "../../store/tasks.ts";
import type { Context } from "../context.ts";

/** A parker that has not written its task by then is taken for dead. */
const PARKING_MS = 30 * SECOND;
/** For this long, a task that is on its way holds back the rest of its batch, which keeps a batch in order. */
const BATCH_ORDER_MS = 2 * SECOND;
const REFILL_ROWS = 100;
const MOST_ROUNDS = 30;

export type Parked = Found & { task: TaskIn<"parked"> };

export function holdsPlace(task: Task | undefined, row: Row): task is TaskIn<"parked"> {
  return isIn(task, "parked") && task.status.pointer.place === placeKey(row.place);
}

/** Reads the rows' tasks, and removes the pointers that no task can come to rely on. */
export async function inspect(ctx: Context, rows: readonly Row[]) {
  const founds = await findTasks(
    ctx.table,
    rows.map(({ address, id }) => ({ namespace: address.namespace, id })),
  );
  const parked = new Map<Row, Parked>();
  const coming: Row[] = [];
  const stale: Row[] = [];
  await inParallel(founds, async (found, index) => {
    const row = rows[index] as Row;
    if (holdsPlace(found.task, row)) parked.set(row, { ...found, task: found.task });
    else if (found.stored?.rev !== row.from) stale.push(row);
    else if (ctx.now() - row.since > PARKING_MS && (await fenceTask(ctx.table, found))) stale.push(row);
    else coming.push(row);
  });
  await ctx.table.removeAll(stale.map(rowKey));
  return { parked, coming };
}

/** The front of one lane of one backlog partition, read further as its rows turn out not to be startable. */
export class LaneFront implements Front<Row> {
  rows: Row[] = [];
  more = true;
  readonly address: Address;
  readonly #partition: number;
  readonly #lane: Lane;
  #last: Row | undefined;

  constructor(address: Address, partition: number, lane: Lane) {
    this.address = address;
    this.#partition = partition;
    this.#lane = lane;
  }

  async read(ctx: Context, limit: number): Promise<this> {
    const span = { ...inLane(this.#lane), ...(this.#last && afterRow(this.#last)), limit };
    const rows = await readRows(ctx.table, this.address, this.#partition, span);
    this.rows.push(...rows);
    this.#last = rows.at(-1) ?? this.#last;
    this.more = rows.length === limit;
    return this;
  }
}

/**
 * Has `choose` pick rows from the fronts until all that it picks are parked tasks, dropping the others as they are
 * found. Only the tasks of picked rows are read. `fit` can rule a parked task out as well.
 */
export async function chooseParked(
  ctx: Context,
  fronts: readonly LaneFront[],
  choose: () => Row[],
  fit: (parked: Parked) => boolean = () => true,
): Promise<Map<Row, Parked>> {
  const known = new Map<Row, Parked>();
  const heldFrom = new Map<string, number>();
  const isHeld = ({ place: { arrival } }: Row) => arrival.index >= (heldFrom.get(arrival.batch) ?? Infinity);
  for (let round = 0; round < MOST_ROUNDS; round++) {
    const unknown = choose().filter((row) => !known.has(row));
    if (unknown.length === 0) break;
    const { parked, coming } = await inspect(ctx, unknown);
    for (const [row, found] of parked) if (fit(found)) known.set(row, found);
    for (const row of coming) {
      const { batch, index } = row.place.arrival;
      if (ctx.now() - row.since < BATCH_ORDER_MS && !isHeld(row)) heldFrom.set(batch, index);
    }

    const dropped = new Set(unknown.filter((row) => !known.has(row)));
    await inParallel(fronts, async (front) => {
      const wanted = front.rows.length;
      for (;;) {
        front.rows = front.rows.filter((row) => !dropped.has(row) && !isHeld(row));
        if (!front.more || front.rows.length >= wanted) return;
        await front.read(ctx, Math.max(wanted, REFILL_ROWS));
      }
    });
  }
  return known;
}

/** Whether any task is really parked at an address. */
export async function hasWaiting(ctx: Context, address: Address): Promise<boolean> {
  const fronts = upTo(address.partitions).flatMap((partition) =>
    address.lanes.map((lane) => new LaneFront(address, partition, lane)),
  );
  await inParallel(fronts, (front) => front.read(ctx, 1));
  let sample = 1;
  let found = false;
  // One row nearly always settles it; a run of stale ones is cleared a page at a time.
  const choose = () => {
    const rows = found ? [] : fronts.flatMap((front) => front.rows).slice(0, sample);
    sample = REFILL_ROWS;
    return rows;
  };
  await chooseParked(ctx, fronts, choose, () => (found = true));
  return fronts.some((front) => front.rows.length > 0);
}
