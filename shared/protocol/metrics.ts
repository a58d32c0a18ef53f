/** Every metric has the dimension `Deployment`; a queue's own also have `Namespace` and `Queue`. */
export const METRIC_NAMESPACE = "Taskberth";

/** Each metric's unit. */
export const METRICS = {
  // From every sweep, zero included.
  Sweeps: "Count",
  UnservedDispatches: "Count",
  BacklogAge: "Seconds",
  BlockedSequences: "Count",
  // From a sweep that finds tasks parked or running; a queue's own come from every sweep.
  BacklogSize: "Count",
  SlotsUsed: "Count",
  SlotsFree: "Count",
  // From every sweep, per queue only.
  Demand: "Count",
  // As they happen, per queue only.
  TasksCompleted: "Count",
  WaitTime: "Milliseconds",
  RunTime: "Milliseconds",
  // As they happen.
  Faults: "Count",
  TasksFailed: "Count",
  IntakeSetAside: "Count",
  SyncMatches: "Count",
  BacklogMatches: "Count",
  SyncDispatchLatency: "Milliseconds",
  BacklogDispatchLatency: "Milliseconds",
  CrossPartitionMatches: "Count",
  Throttles: "Count",
  EmptyPolls: "Count",
} as const;

export type MetricName = keyof typeof METRICS;

/** CloudWatch takes printable ASCII only, and drops the whole line otherwise. */
export const dimensionValue = (name: string): string => name.replace(/[^\x20-\x7e]/gu, encodeURIComponent);
