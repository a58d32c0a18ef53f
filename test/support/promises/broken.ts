const PROMISES = {
  1: "nothing accepted is lost",
  2: "no overbooking",
  3: "one outcome",
  4: "no silent wait",
  5: "no lost wake-up",
  6: "no leak",
  7: "no group over its limit, and no key held twice",
  8: "no blame for our own trouble",
};

export type PromiseNumber = keyof typeof PROMISES;
export type Complaint = [promise: PromiseNumber, what: string];

export class BrokenPromise extends Error {
  constructor(
    readonly promise: PromiseNumber,
    what: string,
  ) {
    super(`Promise ${promise} (${PROMISES[promise]}) is broken: ${what}.`);
  }
}
