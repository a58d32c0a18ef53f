import { AsyncLocalStorage } from "node:async_hooks";

/**
 * Runs a function in no caller's async context. A loop that serves many callers would otherwise stay in that of the
 * first, and a tracer would file its requests under a span that has long ended.
 */
export const detached = AsyncLocalStorage.snapshot();
