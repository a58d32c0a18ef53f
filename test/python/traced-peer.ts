// A traced Node program for the Python tests. Usage: traced-peer.ts ENDPOINT QUEUE PYTHON_QUEUE
// Its one activity passes a call on to Python. It prints each of its spans as a line of JSON.
import { NodeTracerProvider, type ReadableSpan } from "@opentelemetry/sdk-trace-node";
import { Client, Worker } from "../../sdk/index.ts";
import { tracing } from "../../sdk/otel.ts";

const [endpoint, queue = "", pythonQueue = ""] = process.argv.slice(2);

function print(span: ReadableSpan): void {
  const links = span.links.map(({ context }) => context.spanId);
  console.log(
    JSON.stringify({ name: span.name, ...span.spanContext(), parent: span.parentSpanContext?.spanId, links }),
  );
}

const nothing = async () => {};
const printer = { onStart: nothing, onEnd: print, forceFlush: nothing, shutdown: nothing };
new NodeTracerProvider({ spanProcessors: [printer] }).register();

const client = new Client({ endpoint, middleware: [tracing().client] });
const relay = () => client.call({ queue: pythonQueue, activity: "work", timeout: "90s" });
await new Worker({ endpoint, queues: [queue], activities: { relay }, middleware: [tracing().worker] }).run();
