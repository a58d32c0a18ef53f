import { SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { beforeEach, expect, it } from "vitest";
import { tracing } from "../../../sdk/otel.ts";
import { job, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure, never } from "./stage.ts";

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
const tracer = trace.getTracer("test");
beforeEach(() => exporter.reset());

const spans = (name) => exporter.getFinishedSpans().filter((span) => span.name === name);
const idOf = (span) => span.spanContext().spanId;
const parentOf = (span) => span.parentSpanContext?.spanId;
const linksOf = (span) => span.links.map(({ context }) => context.spanId);

function traced(activities, body) {
  return simulate({}, async (world) => {
    await serve(world, activities, { middleware: [tracing().worker], replaceHungAfter: "1s" });
    await body(world.client({ middleware: [tracing().client] }), world);
  });
}

it("makes one trace of a request, its submit, the first run and what the handler does", () =>
  traced({ echo: () => tracer.startSpan("work").end() }, async (client) => {
    const submit = (span) => client.submit(job({ headers: { own: "kept" } })).finally(() => span.end());
    const task = await tracer.startActiveSpan("request", submit);
    await task.result();
    const line = ["request", "submit q", "process q", "work"].flatMap(spans);
    expect(line.slice(1).map(parentOf)).toEqual(line.slice(0, -1).map(idOf));
    const shared = {
      "messaging.system": "taskberth",
      "messaging.destination.name": "q",
      "messaging.message.id": task.id,
    };
    expect(line.slice(1, 3)).toMatchObject([
      { kind: SpanKind.PRODUCER, attributes: { ...shared, "messaging.operation.type": "send" } },
      { kind: SpanKind.CONSUMER, attributes: { ...shared, "messaging.operation.type": "process" } },
    ]);
    expect((await task.describe()).headers).toEqual({ own: "kept", traceparent: expect.any(String) });
  }));

it("keeps a caller's own traceparent, and replaces one that cannot be read", () =>
  traced({}, async (client) => {
    const [traceId, spanId] = ["7".repeat(32), "9".repeat(16)];
    const headers = { traceparent: `00-${traceId}-${spanId}-01`, tracestate: "vendor=1" };
    const task = await client.submit(job({ headers }));
    await task.result();
    await (await client.submit(job({ headers: { traceparent: "broken" } }))).result();
    const [submits, runs] = [spans("submit q"), spans("process q")];
    expect((await task.describe()).headers).toEqual(headers);
    expect(runs[0].spanContext().traceId).toBe(traceId);
    expect(runs.map(parentOf)).toEqual([spanId, idOf(submits[1])]);
    expect(runs.map(linksOf)).toEqual([[spanId], [idOf(submits[1])]]);
    expect(submits.map(linksOf)).toEqual([[spanId], []]);
  }));

it("links every run, gives later ones and continuations traces of their own, and marks the failures", () => {
  const steps = [
    () => Promise.reject(new TypeError("thrown")),
    (ctx) => ctx.retry({ error: new RangeError("asked") }),
    (ctx) => ctx.sleep("1s"),
    (ctx) => ctx.continueWith({ activity: "echo", input: { type: "rejected" } }),
  ];
  return traced({ step: (_input, ctx) => steps[ctx.run - 1](ctx) }, async (client) => {
    await (await client.submit(job({ activity: "step" }))).result();
    const [submit] = spans("submit q").map(idOf);
    const runs = spans("process q");
    expect(runs.map(parentOf)).toEqual([submit, ...Array(4).fill(undefined)]);
    expect(runs.map(linksOf)).toEqual(Array(5).fill([submit]));
    expect(new Set(runs.map((span) => span.spanContext().traceId)).size).toBe(5);
    const errorTypes = runs.map(({ attributes }) => attributes["error.type"]);
    expect(errorTypes).toEqual(["TypeError", "RangeError", undefined, undefined, undefined]);
    expect(runs[1].status).toEqual({ code: SpanStatusCode.ERROR, message: "asked" });
  });
});

it("links a fork's children and its join to the job's submit", () => {
  const split = (_input, ctx) => ctx.fork([{ activity: "echo" }, { activity: "echo" }], { join: { activity: "echo" } });
  return traced({ split }, async (client) => {
    await (await client.submit(job({ activity: "split" }))).result();
    const [submit] = spans("submit q").map(idOf);
    const runs = spans("process q");
    expect(runs[0].attributes["taskberth.outcome"]).toBe("forked");
    expect(runs.map(parentOf)).toEqual([submit, undefined, undefined, undefined]);
    expect(runs.map(linksOf)).toEqual(Array(4).fill([submit]));
  });
});

it("links the run of a delayed task, and gives a schedule's run a trace of its own", () =>
  traced({}, async (client) => {
    await (await client.submit(job({ delay: "1m" }))).result();
    await client.schedules.put({ name: "s", cron: "@yearly", ...job() });
    await (await client.schedules.trigger("s")).result();
    expect(spans("process q").map(parentOf)).toEqual([undefined, undefined]);
    expect(spans("process q").map(linksOf)).toEqual([spans("submit q").map(idOf), []]);
  }));

it("traces a call, a refused submit, and a run whose handler never returns", () =>
  traced({ hang: never }, async (client) => {
    await client.call(job());
    expect(spans("process q").map(parentOf)).toEqual(spans("call q").map(idOf));
    await failure(client.submit(job({ priority: 9 })));
    expect(spans("submit q")[0].attributes["error.type"]).toBe("INVALID_REQUEST");
    const task = await client.submit(job({ activity: "hang", timeout: "1s", retry: { maxAttempts: 1 } }));
    await failure(task.result());
    expect(spans("process q")[1].attributes["error.type"]).toBe("TIMED_OUT");
  }));
