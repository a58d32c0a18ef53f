import {
  type Attributes,
  context,
  isSpanContextValid,
  type Link,
  propagation,
  ROOT_CONTEXT,
  type Span,
  type SpanContext,
  SpanKind,
  SpanStatusCode,
  type Tracer,
  type TracerProvider,
  trace,
} from "@opentelemetry/api";
import { TaskberthError } from "../shared/protocol/errors.ts";
import type { ClientMiddleware } from "./client/middleware.ts";
import type { Context } from "./worker/context.ts";
import { isOutcome } from "./worker/handler.ts";
import type { WorkerMiddleware } from "./worker/middleware.ts";
import { describeThrown, type Thrown } from "./worker/thrown.ts";

/** This header marks a task that was submitted for later, whose run does not belong in the trace of its submit. */
const DELAYED = "taskberth-delayed";

/**
 * Middleware that traces submits and runs by OpenTelemetry's messaging conventions. The trace's context travels in the
 * task's headers, as the global propagator writes it.
 *
 * @example
 * const client = new Client({ middleware: [tracing().client] });
 * const worker = new Worker({ queues, activities, middleware: [tracing().worker] });
 */
export function tracing({ tracerProvider = trace.getTracerProvider() }: { tracerProvider?: TracerProvider } = {}): {
  client: ClientMiddleware;
  worker: WorkerMiddleware;
} {
  const tracer = tracerProvider.getTracer("taskberth");
  return { client: traceSubmits(tracer), worker: traceRuns(tracer) };
}

function messaging(type: string, operation: string, task: { queue: string; activity: string }): Attributes {
  return {
    "messaging.system": "taskberth",
    "messaging.operation.type": type,
    "messaging.operation.name": operation,
    "messaging.destination.name": task.queue,
    "taskberth.activity": task.activity,
  };
}

function spanIn(headers: Record<string, string>): SpanContext | undefined {
  const span = trace.getSpanContext(propagation.extract(ROOT_CONTEXT, headers));
  return span && isSpanContextValid(span) ? span : undefined;
}

const linksTo = (span: SpanContext | undefined): Link[] => (span ? [{ context: span }] : []);

function traceSubmits(tracer: Tracer): ClientMiddleware {
  return async (request, next, { kind }) => {
    const attributes = messaging("send", kind, request);
    // A handler may pass its own headers on, and their mark is not about this task.
    const { [DELAYED]: _, ...own } = request.headers ?? {};
    const callers = spanIn(own);
    const links = linksTo(callers);
    const span = tracer.startSpan(`${kind} ${request.queue}`, { kind: SpanKind.PRODUCER, links, attributes });
    const sending = trace.setSpan(context.active(), span);
    // Where the caller has put a context in the headers, the task carries that one, and the submit links to it.
    const carrier: Record<string, string> = {};
    propagation.inject(callers ? trace.setSpanContext(sending, callers) : sending, carrier);
    const isDelayed = Boolean(request.delay || request.runAt) && Object.keys(carrier).length > 0;
    const headers = { ...own, ...carrier, ...(callers && own), ...(isDelayed && { [DELAYED]: "true" }) };
    try {
      const task = await context.with(sending, () => next({ ...request, headers }));
      span.setAttribute("messaging.message.id", task.id);
      return task;
    } catch (error) {
      recordThrown(span, error);
      throw error;
    } finally {
      span.end();
    }
  };
}

/** Any other run begins a trace of its own, so that a job that goes on for days does not make one endless trace. */
function followsItsSubmit({ run, taskId, headers }: Context): boolean {
  return run === 1 && !taskId.startsWith("cont:") && headers[DELAYED] === undefined;
}

function traceRuns(tracer: Tracer): WorkerMiddleware {
  return async (input, ctx, next) => {
    const submitted = propagation.extract(ROOT_CONTEXT, ctx.headers);
    const root = !followsItsSubmit(ctx);
    const links = linksTo(spanIn(ctx.headers));
    const attributes = {
      ...messaging("process", "process", ctx),
      "messaging.message.id": ctx.taskId,
      "taskberth.namespace": ctx.namespace,
      "taskberth.attempt": ctx.attempt,
      "taskberth.run": ctx.run,
    };
    const span = tracer.startSpan(
      `process ${ctx.queue}`,
      { kind: SpanKind.CONSUMER, root, links, attributes },
      submitted,
    );
    // A handler that ignores its signal may never return, so the span ends when the run does.
    const endAborted = () => {
      recordThrown(span, ctx.signal.reason);
      span.end();
    };
    ctx.signal.addEventListener("abort", endAborted, { once: true });
    try {
      const returned = await context.with(trace.setSpan(submitted, span), () => next(input));
      if (span.isRecording()) recordReturned(span, returned);
      return returned;
    } catch (error) {
      if (span.isRecording()) recordThrown(span, error);
      throw error;
    } finally {
      ctx.signal.removeEventListener("abort", endAborted);
      if (!ctx.signal.aborted) span.end();
    }
  };
}

function recordReturned(span: Span, returned: unknown): void {
  span.setAttribute("taskberth.outcome", isOutcome(returned) ? returned.type : "completed");
  if (!isOutcome(returned)) return;
  if (returned.type === "retried") recordFailure(span, returned);
  if (returned.type === "rejected") recordFailure(span, { name: "REJECTED", message: returned.message });
}

function recordThrown(span: Span, error: unknown): void {
  const thrown = describeThrown(error);
  recordFailure(span, error instanceof TaskberthError ? { ...thrown, name: error.code } : thrown);
}

/** `_OTHER` is the conventions' word for an error that has no type. */
function recordFailure(span: Span, { name = "_OTHER", message, stack }: Thrown): void {
  span.recordException({ name, message, stack });
  span.setAttribute("error.type", name);
  span.setStatus({ code: SpanStatusCode.ERROR, message });
}
