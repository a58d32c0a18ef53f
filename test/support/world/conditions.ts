import type { Service } from "./call.ts";
import type { Limits } from "./capacity.ts";

/** How AWS behaves, short of failing. Each function is asked afresh every time; all times are in milliseconds. */
export interface Conditions {
  /** One way, between a process and a service. */
  latency(service: Service): number;
  /** When the copies of a message arrive, past its delay: none is a loss, two a duplicate. */
  deliveries(queueName: string, body: string): number[];
  /** When, past the start of its minute, the copies of a tick arrive. */
  ticks(): number[];
  /** How long a write takes to show in an index. */
  indexLag(): number;
  /** How long an item outlives its TTL. */
  ttlLag(): number;
  /** How far a new process's clock is ahead. */
  clockSkew(): number;
  /** What the table can take before it throttles. Most tests have no limits, so that they can set up a crowd at once. */
  limits(): Limits | undefined;
}

/** Half the typical round trip. A message spends another half between its sender and its receiver. */
const LATENCY: Record<Service, number> = { dynamodb: 4, sqs: 8, lambda: 8, events: 8, s3: 15 };

export const CALM: Conditions = {
  latency: (service) => LATENCY[service],
  deliveries: () => [0],
  ticks: () => [30_000],
  indexLag: () => 0,
  ttlLag: () => 0,
  clockSkew: () => 0,
  limits: () => undefined,
};
