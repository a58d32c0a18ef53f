/** Dollars for one of each: list prices in us-east-1, with no free tier. */
export const PRICES = {
  writeUnits: 0.625e-6,
  readUnits: 0.125e-6,
  sqsRequests: 0.4e-6,
  invocations: 0.2e-6,
  gbSeconds: 0.0000133334,
  events: 1e-6,
  objectPuts: 5e-6,
  objectGets: 0.4e-6,
  logBytes: 0.5 / 2 ** 30,
};

export const MONTHLY_PRICES = { metric: 0.3, alarmMetric: 0.1, objectGb: 0.023 };
export const SCHEDULER_TICK_PRICE = 1e-6;
export const HOURS_A_MONTH = 730;

export type Billed = Record<keyof typeof PRICES, number>;

export function dollars(billed: Partial<Billed>): number {
  return Object.entries(PRICES).reduce((sum, [what, price]) => sum + price * (billed[what] ?? 0), 0);
}

/** Dollars for a million tasks like those of a metered run. */
export const perMillion = ({ ledger, tasks }: { ledger: { total: Billed }; tasks: number }): number =>
  (dollars(ledger.total) / tasks) * 1e6;
