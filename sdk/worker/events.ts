import type { TaskberthError } from "../../shared/protocol/errors.ts";
import type { Quarantine } from "../../shared/protocol/queues.ts";
import type { RunOutcome } from "../../shared/protocol/workers.ts";

export interface StartedEvent {
  taskId: string;
  queue: string;
  activity: string;
  attempt: number;
  run: number;
  /** From when the task became ready until its handler started. */
  queueMs: number;
}

export interface OutcomeEvent extends StartedEvent {
  /** An open set. `aborted` is a run that was cancelled, handed back or given to another worker. */
  type: Exclude<RunOutcome["type"], "handedBack"> | "aborted" | (string & {});
  runMs: number;
  /** What the handler threw or gave to `ctx.retry`, or why its signal aborted, or why its answer could not be used. */
  error?: unknown;
}

export interface WorkerEvents {
  /** At the start, and again with a new id whenever the worker finds that it was expired. */
  registered: [{ id: string }];
  started: [StartedEvent];
  /** One for every `started`, when the run ends and before the control plane has been told. */
  outcome: [OutcomeEvent];
  /** The control plane has answered a heartbeat. */
  heartbeat: [{ id: string; slotsInUse: number; cordoned: boolean }];
  /** The worker has learnt that it is set aside for one activity of one queue, which it fails while others succeed. */
  quarantined: [{ id: string } & Quarantine];
  /** That quarantine has ended. One also ends with its registration, and then `registered` says so. */
  restored: [{ id: string; queue: string; activity: string }];
  /** Trouble that the worker is dealing with. It is logged too, and needs no listener. */
  error: [TaskberthError];
}
