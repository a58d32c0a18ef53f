import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import { amount } from "./format.ts";
import { usePlace } from "./place.ts";
import { useRemembered } from "./remembered.ts";

export const PAGE_ROWS = 100;
/** Fewer rows than this are counted at a glance. */
const COUNTED_FROM = 6;

export interface Column<Row> {
  name: string;
  cell(row: Row): ComponentChildren;
  /** A `name` or `prose` may be long and is wrapped, and a `figure` is aligned to the right. */
  kind?: "name" | "prose" | "figure";
  /** Lets the operator order the rows by this value. */
  sortBy?(row: Row): string | number;
}

interface Props<Row> {
  rows: Row[];
  keyOf(row: Row): string;
  columns: Column<Row>[];
  actions?(row: Row): ComponentChildren;
  empty: ComponentChildren;
  /** Takes the place of the table's own count and pages, where the rows are only a part of the list. */
  pager?: ComponentChildren;
}

interface Order {
  column: string;
  descending: boolean;
}

/** How the operator left a table. It is the same on coming back to its address. */
interface View {
  order?: Order;
  page: number;
}

interface Line<Row> {
  key: string;
  row: Row;
  /** The row is no longer in the list, and only keeps its place. */
  gone: boolean;
}

function sorted<Row>(rows: Row[], columns: Column<Row>[], order: Order | undefined): Row[] {
  const sortBy = columns.find(({ name }) => name === order?.column)?.sortBy;
  if (!sortBy) return rows;
  const ascending = rows.toSorted((a, b) => Number(sortBy(a) > sortBy(b)) - Number(sortBy(a) < sortBy(b)));
  return order?.descending ? ascending.reverse() : ascending;
}

/** Whether the pointer or the keyboard is on the rows' buttons, or on a row whose button has gone. A touch leaves a hover behind, which does not count. */
function isAimedAt(body: HTMLElement | null): boolean {
  const hover = matchMedia("(hover: hover)").matches ? ", .buttons:hover" : "";
  return Boolean(body?.querySelector(`.buttons :focus-visible, tr:focus-visible${hover}`));
}

/** The earlier lines in their places with what is now known of them, and then a page of newcomers at most. */
function heldInPlace<Row>(earlier: Line<Row>[], current: Line<Row>[]): Line<Row>[] {
  const byKey = new Map(current.map((line) => [line.key, line]));
  const placed = new Set(earlier.map(({ key }) => key));
  const kept = earlier.map((line) => byKey.get(line.key) ?? { ...line, gone: true });
  return [...kept, ...current.filter(({ key }) => !placed.has(key))].slice(0, 2 * PAGE_ROWS);
}

/** Keyed rows, a page at a time. While their buttons are aimed at, they go on updating but do not move. */
export function Table<Row>({ rows, keyOf, columns, actions, empty, pager }: Props<Row>) {
  const body = useRef<HTMLTableSectionElement>(null);
  const drawn = useRef<Line<Row>[]>([]);
  const { address } = usePlace();
  const identity = JSON.stringify([address, columns.map(({ name }) => name)]);
  const [view, setView] = useRemembered<View>(sessionStorage, identity, { page: 0 });
  const { order } = view;
  const page = Math.max(0, Math.min(view.page, Math.ceil(rows.length / PAGE_ROWS) - 1));
  const current = sorted(rows, columns, order)
    .slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS)
    .map((row) => ({ key: keyOf(row), row, gone: false }));
  const lines = isAimedAt(body.current) ? heldInPlace(drawn.current, current) : current;
  drawn.current = lines;
  if (lines.length === 0) {
    return (
      <>
        <div class="empty">{empty}</div>
        {pager}
      </>
    );
  }

  return (
    <>
      <table>
        <thead>
          <tr>
            {columns.map((column) => (
              <Head
                key={column.name}
                column={column}
                order={order}
                onOrder={(chosen) => setView({ order: chosen, page: 0 })}
              />
            ))}
            {actions && (
              <th>
                <span class="unseen">Actions</span>
              </th>
            )}
          </tr>
        </thead>
        <tbody ref={body}>
          {lines.map(({ key, row, gone }) => (
            <tr key={key} class={gone ? "gone" : undefined}>
              {columns.map(({ name, kind, cell }) => (
                <td key={name} class={kind} data-label={name}>
                  {cell(row)}
                </td>
              ))}
              {actions && <td class="buttons">{gone ? "Left this list" : actions(row)}</td>}
            </tr>
          ))}
        </tbody>
      </table>
      {pager ?? <Pager page={page} rows={rows.length} onPage={(chosen) => setView({ order, page: chosen })} />}
    </>
  );
}

function Head<Row>({ column, order, onOrder }: { column: Column<Row>; order?: Order; onOrder(order: Order): void }) {
  const { name, kind, sortBy } = column;
  if (!sortBy) return <th class={kind}>{name}</th>;
  const direction = order?.descending ? "descending" : "ascending";
  const chosen = order?.column === name;
  return (
    <th class={kind} aria-sort={chosen ? direction : "none"}>
      <button type="button" onClick={() => onOrder({ column: name, descending: chosen && !order.descending })}>
        {name}
      </button>
    </th>
  );
}

function Pager({ page, rows, onPage }: { page: number; rows: number; onPage(page: number): void }) {
  if (rows < COUNTED_FROM) return null;
  if (rows <= PAGE_ROWS) return <p class="pager muted">{rows} in all</p>;
  const last = Math.min(rows, (page + 1) * PAGE_ROWS);
  return (
    <div class="pager">
      <span class="muted">
        {amount(page * PAGE_ROWS + 1)} to {amount(last)} of {amount(rows)}
      </span>
      <button type="button" disabled={page === 0} onClick={() => onPage(page - 1)}>
        Previous page
      </button>
      <button type="button" disabled={last === rows} onClick={() => onPage(page + 1)}>
        Next page
      </button>
    </div>
  );
}
