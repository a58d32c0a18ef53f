// A fork has one seat for each child that may be unfinished. When a child ends, its seat goes to the next that has not
// started. The seats are split over banks, each an item with a share of the children, so that no write is large.
import { sumOf, upTo } from "../../protocol/collections.ts";
import type { ChildCounts } from "../../protocol/tasks.ts";

/** A bank with this many seats is within one write unit. */
const SEATS_PER_BANK = 128;

/** `concurrency` is at most `total`. */
export interface ForkShape {
  total: number;
  concurrency: number;
}

export interface SeatBank {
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
  /** The fork's stage, as far as the bank has been told. Seats move only while it is that of a running round. */
  stage: number;
  /** One of them has left with a result that only a worker which knows packed payloads can read. */
  hasPacked?: boolean;
}

export const bankCount = ({ concurrency }: ForkShape): number => Math.ceil(concurrency / SEATS_PER_BANK);

/** The first children fill the seats in order, and the banks share those seats evenly. */
function seatsOf(shape: ForkShape, bank: number) {
  const boundary = (number: number) => Math.floor((number * shape.concurrency) / bankCount(shape));
  return { first: boundary(bank), count: boundary(bank + 1) - boundary(bank) };
}

/** The index of the child at a position. Children that have no seat at first are dealt out to the banks in turn. */
export function indexAt(shape: ForkShape, bank: number, position: number): number {
  const { first, count } = seatsOf(shape, bank);
  return position < count ? first + position : shape.concurrency + (position - count) * bankCount(shape) + bank;
}

export function firstBanks(shape: ForkShape): SeatBank[] {
  return upTo(bankCount(shape)).map((number) => {
    const { count } = seatsOf(shape, number);
    const dealt = Math.max(0, Math.ceil((shape.total - shape.concurrency - number) / bankCount(shape)));
    return { number, size: count + dealt, seats: upTo(count), next: count, failed: 0, cancelled: 0, stage: 0 };
  });
}

export interface Occupant {
  bank: number;
  /** The number of its seat. */
  number: number;
  position: number;
}

export function occupantsOf({ number: bank, seats, size }: SeatBank): Occupant[] {
  return seats.map((position, number) => ({ bank, number, position })).filter(({ position }) => position < size);
}

export const isDone = (bank: SeatBank): boolean => occupantsOf(bank).length === 0;

/** Counts the children that have left their seats. */
export function countChildren(total: number, banks: readonly SeatBank[]): ChildCounts {
  const ended = sumOf(banks, ({ next, seats }) => next - seats.length);
  const failed = sumOf(banks, (bank) => bank.failed);
  const cancelled = sumOf(banks, (bank) => bank.cancelled);
  return { total, completed: ended - failed - cancelled, failed, cancelled };
}
