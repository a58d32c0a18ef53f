import { Logger, type LogItem } from "@aws-lambda-powertools/logger";
import { Metrics } from "@aws-lambda-powertools/metrics";
import type { Meter } from "../shared/context.ts";
import type { Platform } from "../shared/platform.ts";
import { isoTime } from "../shared/protocol/clock.ts";
import { declaredQueue } from "../shared/protocol/config.ts";
import { dimensionValue, METRIC_NAMESPACE, METRICS, type MetricName } from "../shared/protocol/metrics.ts";
import type { QueueRef } from "../shared/tasks/address.rules.ts";
import { queueId } from "../shared/tasks/address.rules.ts";

/** A Powertools logger that writes through the platform. */
export class PlatformLogger extends Logger {
  readonly #platform: Platform;

  constructor(platform: Platform, functionId: string) {
    const persistentKeys = { function: functionId };
    super({ serviceName: platform.resources.deployment, logLevel: platform.logLevel, persistentKeys });
    this.#platform = platform;
  }

  protected override printLog(_level: number, log: LogItem): void {
    log.addAttributes({ timestamp: isoTime(this.#platform.clock.now()) }).prepareForPrint();
    this.#platform.write(JSON.stringify(log.getAttributes(), this.getJsonReplacer()));
  }
}

/** Embedded metrics take at most 100 values, and Powertools prints by itself at the hundredth. */
const MOST_VALUES = 99;

/** Gathers one invocation's metrics, to write one line for the totals and one for each queue. */
export class InvocationMeter implements Meter {
  readonly #platform: Platform;
  readonly #series = new Map<string, { queue?: QueueRef; values: Map<MetricName, number[]> }>();

  constructor(platform: Platform) {
    this.#platform = platform;
  }

  add(name: MetricName, value: number, queue?: QueueRef): void {
    this.set(name, value);
    if (queue && declaredQueue(this.#platform.config, queue.namespace, queue.queue)?.metrics) {
      this.set(name, value, queue);
    }
  }

  set(name: MetricName, value: number, queue?: QueueRef): void {
    const id = queue ? queueId(queue) : "";
    const series = this.#series.get(id) ?? { queue, values: new Map<MetricName, number[]>() };
    const values = series.values.get(name) ?? [];
    if (METRICS[name] === "Count") values[0] = (values[0] ?? 0) + value;
    else if (values.length < MOST_VALUES) values.push(value);
    this.#series.set(id, series);
    series.values.set(name, values);
  }

  flush(metrics: Metrics): void {
    const { resources, clock, write } = this.#platform;
    for (const { queue, values } of this.#series.values()) {
      metrics.addDimension("Deployment", resources.deployment);
      if (queue) {
        metrics.addDimension("Namespace", dimensionValue(queue.namespace));
        metrics.addDimension("Queue", dimensionValue(queue.queue));
      }
      for (const [name, all] of values) for (const value of all) metrics.addMetric(name, METRICS[name], value);
      const line = metrics.serializeMetrics();
      write(JSON.stringify({ ...line, _aws: { ...line._aws, Timestamp: Math.floor(clock.now()) } }));
      metrics.clearMetrics();
      metrics.clearDimensions();
    }
  }
}

/** Without Powertools' own `service` dimension, which the alarms would have to name as well. */
export function newMetrics(): Metrics {
  const metrics = new Metrics({ namespace: METRIC_NAMESPACE });
  metrics.clearDefaultDimensions();
  return metrics;
}
