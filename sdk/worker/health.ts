export interface HealthProblem {
  /** An open set. */
  code: "NOT_REGISTERED" | "CANNOT_POLL" | "CANNOT_HEARTBEAT" | "QUARANTINED" | "WORKER_STOPPING" | (string & {});
  message: string;
}

/** Whether a worker can be given tasks. One that is busy or cordoned is healthy. */
export interface Health {
  ok: boolean;
  problems: HealthProblem[];
}
