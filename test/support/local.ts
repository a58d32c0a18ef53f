import { setTimeout } from "node:timers/promises";
import { inspect } from "node:util";
import { onTestFinished } from "vitest";
import { HANDLERS } from "../../functions/index.ts";
import { demand } from "../../infra/local/calls.ts";
import { connectClients } from "../../infra/local/clients.ts";
import { trigger } from "../../infra/local/lambda.ts";
import { type RuntimeOptions, startRuntime } from "../../infra/local/runtime.ts";
import { Client, Worker } from "../../sdk/index.ts";
import { parseConfig, type TaskberthConfig } from "../../shared/protocol/config.ts";
import { TICK } from "../../shared/wiring.ts";

type Falsy = false | 0 | "" | null | undefined;

/** Asks until the answer is truthy, and gives it. A throw counts as "not yet", so `expect` may be used inside. */
export async function until<T>(condition: () => T | Promise<T>, timeoutMs = 60_000): Promise<Exclude<T, Falsy>> {
  const deadline = Date.now() + timeoutMs;
  for (let pause = 5; ; pause = Math.min(2 * pause, 100)) {
    let last: unknown;
    try {
      last = await condition();
      if (last) return last as Exclude<T, Falsy>;
    } catch (error) {
      last = error;
    }
    if (Date.now() > deadline) throw new Error(`Gave up waiting for ${condition}\nLast answer: ${inspect(last)}`);
    await setTimeout(pause);
  }
}

export interface DeploymentOptions extends Partial<Omit<RuntimeOptions, "config" | "write">> {
  config?: TaskberthConfig;
}

/**
 * Starts the local runtime for the current test. It is stopped when the test ends, with its clients and workers.
 * A failed test prints the runtime's last warnings and errors.
 */
export async function deployLocally(options: DeploymentOptions = {}) {
  const deployment = await startDeployment(options);
  onTestFinished(async ({ task }) => {
    const trouble = deployment.logs.filter(({ level }) => level === "WARN" || level === "ERROR");
    if (task.result?.state === "fail") for (const entry of trouble.slice(-10)) console.error(JSON.stringify(entry));
    await deployment.stop();
  });
  return deployment;
}

export type Deployment = Awaited<ReturnType<typeof startDeployment>>;

/** The same for a whole file: call it in `beforeAll`, and its `stop` in `afterAll`. */
export async function startDeployment({ config, ...options }: DeploymentOptions = {}) {
  const logs: Record<string, unknown>[] = [];
  const metrics: Record<string, unknown>[] = [];
  const runtime = await startRuntime({
    handlers: HANDLERS,
    logLevel: "DEBUG",
    ...options,
    config: parseConfig(config),
    write(line) {
      const entry = JSON.parse(line);
      ("_aws" in entry ? metrics : logs).push(entry);
    },
  });
  const { endpoint, resources, bus, serve } = runtime;
  const { dynamodb, sqs } = connectClients(serve, "test", new AbortController().signal);
  const clients: Client[] = [];
  const workers: Worker[] = [];

  function client(settings: ConstructorParameters<typeof Client>[0] = {}) {
    const made = new Client({ endpoint, ...settings });
    clients.push(made);
    return made;
  }

  return {
    endpoint,
    resources,
    /** AWS SDK clients, for looking behind the API. */
    dynamodb,
    sqs,
    /** Set `bus.failing` to "requests" or "entries" to make it fail. */
    bus,
    /** Parsed log entries and embedded-metric lines, oldest first. */
    logs,
    metrics,
    client,
    until,
    advance: runtime.advance,

    /** A worker that is registered and polling. */
    async worker(settings: ConstructorParameters<typeof Worker>[0]) {
      const made = new Worker({ endpoint, logger: false, ...settings });
      workers.push(made);
      await made.start();
      return made;
    },

    /** What reached the bus, oldest first. */
    events: (type?: string) =>
      bus.entries
        .filter(({ DetailType }) => type === undefined || DetailType === type)
        .map(({ DetailType, Detail }) => ({ type: DetailType, detail: JSON.parse(Detail) })),

    /** Every value emitted for a metric. */
    metric: (name: string) => metrics.flatMap((line) => line[name] ?? []) as number[],

    /** Runs the minute's tick now. */
    async tick(id: "expiry" | "cron" = "expiry") {
      if (!(await trigger(serve, "test", id, TICK))) throw new Error(`The tick of ${id} failed.`);
    },

    /** Every item of the table, as it is on the wire. */
    async items() {
      const items: Record<string, Record<string, unknown>>[] = [];
      let after: unknown;
      do {
        const input = { TableName: resources.tableName, ExclusiveStartKey: after };
        const page = await demand(serve, { service: "dynamodb", action: "Scan", input, caller: "test" });
        items.push(...(page.Items as typeof items));
        after = page.LastEvaluatedKey;
      } while (after);
      return items;
    },

    async stop() {
      await Promise.allSettled(workers.map((worker) => worker.stop({ grace: 0 })));
      await Promise.allSettled(clients.map((made) => made.close()));
      await runtime.stop();
    },
  };
}
