/** An open set: later releases may add codes. */
export type ErrorCode =
  | "INVALID_REQUEST"
  | "INVALID_INPUT"
  | "PAYLOAD_TOO_LARGE"
  | "PAYLOAD_LOST"
  | "ID_CONFLICT"
  | "INVALID_STATE"
  | "NOT_FOUND"
  | "NOT_ACCEPTING"
  | "WORKER_UNAVAILABLE"
  | "NO_RECENT_POLLER"
  | "ACTIVITY_FAILED"
  | "CHILD_FAILED"
  | "REJECTED"
  | "TIMED_OUT"
  | "WORKER_LOST"
  | "WORKER_STOPPING"
  | "CANCELLED"
  | "WAIT_TIMEOUT"
  | "ABORTED"
  | "UNAVAILABLE"
  | "ACCESS_DENIED"
  | "UNSUPPORTED_FORMAT"
  | (string & {});

/** An error as it is stored and sent. */
export interface ErrorData {
  code: ErrorCode;
  message: string;
  /** Whether sending the same request again could succeed. */
  retryable: boolean;
  details: Record<string, unknown>;
}

export class TaskberthError extends Error implements ErrorData {
  override readonly name = "TaskberthError";
  readonly code: ErrorCode;
  readonly retryable: boolean;
  readonly details: Record<string, unknown>;

  constructor(
    code: ErrorCode,
    message: string,
    options: { retryable?: boolean; details?: Record<string, unknown>; cause?: unknown } = {},
  ) {
    super(message, options.cause === undefined ? undefined : { cause: options.cause });
    this.code = code;
    this.retryable = options.retryable ?? false;
    this.details = options.details ?? {};
  }

  toJSON(): ErrorData {
    return { code: this.code, message: this.message, retryable: this.retryable, details: this.details };
  }
}

export function reviveError({ code, message, retryable, details }: ErrorData): TaskberthError {
  return new TaskberthError(code, message, { retryable, details });
}

/** Anything that is not a deliberate refusal is a fault of the moment, and worth another try. */
export function asTaskberthError(cause: unknown): TaskberthError {
  if (cause instanceof TaskberthError) return cause;
  const what = cause instanceof Error ? `${cause.name}: ${cause.message}` : String(cause);
  return new TaskberthError("UNAVAILABLE", `The control plane could not finish the request (${what}). Try again.`, {
    retryable: true,
    cause,
  });
}
