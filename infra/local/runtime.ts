import { setMaxListeners } from "node:events";
import { type AwsResources, type Platform, QUEUES } from "../../shared/platform.ts";
import { type Clock, isoTime, systemClock } from "../../shared/protocol/clock.ts";
import type { Config } from "../../shared/protocol/config.ts";
import { systemRandom } from "../../shared/protocol/ids.ts";
import { DEFAULT_DEPLOYMENT, FUNCTIONS, type FunctionId } from "../../shared/protocol/names.ts";
import { WIRING } from "../../shared/wiring.ts";
import { advance } from "./advance.ts";
import { LOCAL_BUCKET, openBucket } from "./bucket.ts";
import { type Bus, type BusEntry, createBus } from "./bus.ts";
import { type Call, type Reply, refusal, type Service } from "./calls.ts";
import { connectClients } from "./clients.ts";
import { openDataFolder } from "./data-folder.ts";
import { DelayedWakeups } from "./delayed-wakeups.ts";
import { listen } from "./endpoint.ts";
import { feedQueue } from "./event-source.ts";
import { InvocationGate } from "./invocation-gate.ts";
import { createLambda, type Handler } from "./lambda.ts";
import { journalMessages } from "./message-journal.ts";
import { CONSUMERS, createQueues, localDeadLetters, localQueue } from "./queues.ts";
import { tickEveryMinute } from "./scheduler.ts";
import { openSqs, queueUrl } from "./sqs.ts";
import { withSqsLimits } from "./sqs-limits.ts";
import { expireItems } from "./time-to-live.ts";
import { WorkerTime } from "./worker-time.ts";

export interface RuntimeOptions extends Pick<Platform, "logLevel" | "write"> {
  handlers: Record<FunctionId, (platform: Platform) => Handler>;
  config: Config;
  dataDir?: string;
  port?: number;
  onBusEntry?: (entry: BusEntry) => void;
  /** Stands between every caller and the services, to meter, delay or fail calls. */
  intercept?: (call: Call, next: Service) => Promise<Reply>;
}

export interface Runtime {
  endpoint: string;
  resources: AwsResources;
  bus: Bus;
  /** Answers a call as the endpoint would. It never rejects. */
  serve: Service;
  /** Moves the clock on, after any earlier advance has ended, and gives the new time. */
  advance(ms: number): Promise<number>;
  stop(): Promise<void>;
}

/** Assembles a deployment in this process. If any part fails to start, those before it are closed again. */
export async function startRuntime(options: RuntimeOptions): Promise<Runtime> {
  const closers: (() => unknown)[] = [];
  let stopped: Promise<void> | undefined;
  const stop = () => (stopped ??= closeAll(closers));
  try {
    return { ...(await assemble(options, (close) => closers.unshift(close))), stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

async function closeAll(closers: (() => unknown)[]): Promise<void> {
  for (const close of closers) await close();
}

async function assemble(options: RuntimeOptions, atStop: (close: () => unknown) => void) {
  const { handlers, config, logLevel, write, intercept } = options;
  const logError = (message: string, { name, message: what, stack }: Error) => {
    const entry = { level: "ERROR", message, timestamp: isoTime(Date.now()), error: { name, message: what, stack } };
    if (logLevel !== "SILENT") write(JSON.stringify(entry));
  };

  let services: Record<Call["service"], Service> | undefined;
  const route: Service = async (call) =>
    services?.[call.service](call) ?? refusal("ServiceUnavailable", "The local runtime is not running.", 503);
  const serve: Service = (call) =>
    (intercept ? intercept(call, route) : route(call)).catch((error: Error) => {
      if (services) logError(`The local runtime could not answer ${call.action}`, error);
      return refusal("InternalFailure", String(error), 500);
    });

  const data = await openDataFolder(DEFAULT_DEPLOYMENT, options.dataDir);
  atStop(data.close);
  const { clock } = data;
  const loops: Promise<void>[] = [];
  atStop(() => Promise.all(loops));
  const bucket = openBucket(data.objectsPath);
  const endpoint = await listen(options.port ?? 0, serve, bucket);
  atStop(endpoint.close);
  const sqs = await openSqs(endpoint.url);
  atStop(sqs.close);
  const journal = journalMessages(sqs.serve, data.messagesPath, [localQueue("intake"), localDeadLetters("intake")]);
  await createQueues(sqs.serve);
  await journal.replay();

  const resources = localResources(endpoint.url);
  const bus = createBus(options.onBusEntry);
  const lambdaWith = (config: Config) =>
    createLambda({
      coldStart: (id, ended) =>
        handlers[id]({
          ...connectClients(serve, id, ended, endpoint.url),
          resources,
          config,
          clock: clockUntil(clock.now, ended),
          random: systemRandom,
          logLevel,
          write: (line) => ended.aborted || write(line),
        }),
      onError: (id, error) => logError(`The ${id} function failed`, error),
    });
  const lambda = lambdaWith(config);
  const gate = new InvocationGate();
  const workers = new WorkerTime(clock.aheadMs);
  const wakeups = new DelayedWakeups(journal.serve, clock.now);
  atStop(() => wakeups.close());
  services = {
    dynamodb: data.table.serve,
    sqs: withSqsLimits(workers.aroundSqs(wakeups.serve)),
    events: bus.serve,
    s3: bucket.serve,
    lambda: gate.around(workers.aroundLambda(lambda.serve)),
  };

  let advanced: Promise<unknown> = Promise.resolve();
  const running = new AbortController();
  setMaxListeners(0, running.signal);
  atStop(async () => {
    running.abort();
    await lambda.close();
    await advanced;
    services = undefined;
  });
  const ticks = FUNCTIONS.filter((id) => WIRING[id].ticks).map((id) => tickEveryMinute(serve, id, running.signal));
  loops.push(
    ...ticks.map(({ ended }) => ended),
    ...CONSUMERS.map(({ id, queue }) => feedQueue(serve, localQueue(queue), id, running.signal)),
    expireItems(serve, resources.tableName, clock.now, running.signal),
  );
  await Promise.all(ticks.map(({ first }) => first));

  const parts = { serve, config, clock, gate, workers, wakeups, lambdaWith, stopped: running.signal };
  function advanceInTurn(ms: number): Promise<number> {
    const reached = advanced.then(() => advance(parts, ms)).then(clock.now);
    advanced = Promise.allSettled([reached]);
    return reached;
  }
  return { endpoint: endpoint.url, resources, bus, serve, advance: advanceInTurn };
}

function localResources(endpoint: string): AwsResources {
  const urls = QUEUES.map((id) => [id, queueUrl(endpoint, localQueue(id))]);
  return {
    deployment: DEFAULT_DEPLOYMENT,
    tableName: DEFAULT_DEPLOYMENT,
    busName: DEFAULT_DEPLOYMENT,
    bucketName: LOCAL_BUCKET,
    queueUrls: Object.fromEntries(urls),
    inboxReadyMs: 0,
    demandQueues: [],
  };
}

/** A clock on which no sleep outlasts its environment. */
function clockUntil(now: Clock["now"], ended: AbortSignal): Clock {
  return {
    now,
    async sleep(ms, signal) {
      // One turn of the event loop, so that a loop of sleeps cannot spin.
      if (ended.aborted) return new Promise((resolve) => setImmediate(resolve));
      if (!signal) return systemClock.sleep(ms, ended);
      const either = new AbortController();
      const wake = () => either.abort();
      if (signal.aborted) return;
      for (const source of [signal, ended]) source.addEventListener("abort", wake, { signal: either.signal });
      await systemClock.sleep(ms, either.signal);
      wake();
    },
  };
}
