import type { SubmitRequest } from "./client.ts";
import type { Task } from "./task.ts";

/**
 * Wraps the making of each new task. `next` resolves once the task is stored, and the middleware gives what it gave.
 * The request of a `call` or a `query` takes only the fields of its kind.
 *
 * @example
 * const byTenant: ClientMiddleware = (request, next) => next({ ...request, namespace: currentTenant() });
 */
export type ClientMiddleware = (
  request: SubmitRequest,
  next: (request: SubmitRequest) => Promise<Task>,
  about: { kind: "submit" | "call" | "query" },
) => Promise<Task>;
