// A fork has one seat for each child that may be unfinished. When a child ends, its seat goes to the next that has not
// started. The seats are split over windows, each an item with a share of the children, so that no write is large.
import { sumOf, upTo } from "../../protocol/collections.ts";
import type { ChildCounts } from "../../protocol/tasks.ts";

/** A window with this many seats is within one write unit. */
const SEATS_PER_WINDOW = 128;

/** `concurrency` is at most `total`. */
export interface ForkShape {
  total: number;
  concurrency: number;
}

export interface Window {
  number: number;
  /** How many children it has. They are known to it by their positions, from 0. */
  size: number;
  /** The position of the child in each seat. From `size` up, the seat is no longer needed. */
  seats: number[];
  /** The position that the next free seat gets. */
  next: number;
  /** How many of those that have left their seats did not complete. */
  failed: number;
  cancelled: number;
  /** The fork's stage, as far as the window has been told. Seats move only while it is that of a running round. */
  stage: number;
}

export const windowCount = ({ concurrency }: ForkShape): number => Math.ceil(concurrency / SEATS_PER_WINDOW);

/** The first children fill the seats in order, and the windows share those seats evenly. */
function seatsOf(shape: ForkShape, window: number) {
  const boundary = (number: number) => Math.floor((number * shape.concurrency) / windowCount(shape));
  return { first: boundary(window), count: boundary(window + 1) - boundary(window) };
}

/** The index of the child at a position. Children that have no seat at first are dealt out to the windows in turn. */
export function indexAt(shape: ForkShape, window: number, position: number): number {
  const { first, count } = seatsOf(shape, window);
  return position < count ? first + position : shape.concurrency + (position - count) * windowCount(shape) + window;
}

export function firstWindows(shape: ForkShape): Window[] {
  return upTo(windowCount(shape)).map((number) => {
    const { count } = seatsOf(shape, number);
    const dealt = Math.max(0, Math.ceil((shape.total - shape.concurrency - number) / windowCount(shape)));
    return { number, size: count + dealt, seats: upTo(count), next: count, failed: 0, cancelled: 0, stage: 0 };
  });
}

export interface Occupant {
  window: number;
  /** The number of its seat. */
  number: number;
  position: number;
}

export function occupantsOf({ number: window, seats, size }: Window): Occupant[] {
  return seats.map((position, number) => ({ window, number, position })).filter(({ position }) => position < size);
}

export const isDone = (window: Window): boolean => occupantsOf(window).length === 0;

/** Counts the children that have left their seats. */
export function countChildren(total: number, windows: readonly Window[]): ChildCounts {
  const ended = sumOf(windows, ({ next, seats }) => next - seats.length);
  const failed = sumOf(windows, (window) => window.failed);
  const cancelled = sumOf(windows, (window) => window.cancelled);
  return { total, completed: ended - failed - cancelled, failed, cancelled };
}
