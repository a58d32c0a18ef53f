import { type ErrorData, TaskberthError } from "../../shared/protocol/errors.ts";
import { causesOf } from "./causes.ts";
import type { Terminal } from "./terminal.ts";
import { dim, styled, type Text } from "./text.ts";

export const EXIT = { done: 0, failed: 1, usage: 2, gaveUp: 3 } as const;

/** The command was sound, but what it asked for failed: a task, a check, or part of a batch. */
export class Failure extends TaskberthError {
  /** Shown to a person ahead of the message. */
  readonly report: Text[];

  constructor(
    { code, message, details, retryable }: Pick<ErrorData, "code" | "message"> & Partial<ErrorData>,
    report: Text[] = [],
  ) {
    super(code, message, { details, retryable });
    this.report = report;
  }
}

/** A failure that its command has already printed, so that only the exit status is left to give. */
export class Reported extends Failure {}

export const badUsage = (message: string): TaskberthError => new TaskberthError("INVALID_REQUEST", message);

/** Tells the user what went wrong, and gives the exit status. Only a fault of our own shows a stack. */
export function reportFailure(thrown: unknown, terminal: Terminal): number {
  const deliberate = thrown instanceof TaskberthError;
  const error = deliberate ? thrown : new TaskberthError("UNEXPECTED", String(thrown));
  const status = exitStatus(error);
  if (error instanceof Reported) return status;
  if (terminal.json) {
    terminal.answer({ error: error.toJSON() }, []);
    return status;
  }
  const label = styled("red", status === EXIT.usage ? "error: " : `error ${error.code}: `);
  const frames = !deliberate && thrown instanceof Error ? (thrown.stack?.split("\n").slice(1) ?? []) : [];
  terminal.note(
    ...(error instanceof Failure ? error.report : []),
    [label, error.message],
    ...[...causesOf(error), ...frames].map(dim),
  );
  return status;
}

function exitStatus(error: TaskberthError): number {
  if (error.code === "WAIT_TIMEOUT") return EXIT.gaveUp;
  if (error instanceof Failure) return EXIT.failed;
  return error.code === "INVALID_REQUEST" || error.code === "PAYLOAD_TOO_LARGE" ? EXIT.usage : EXIT.failed;
}
