import type { Actor } from "./actor.ts";

export interface LogEntry {
  at: number;
  /** The name of the process that wrote it. */
  actor: string;
  level: "DEBUG" | "INFO" | "WARN" | "ERROR";
  message: string;
  [field: string]: unknown;
}

export interface MetricValue {
  at: number;
  namespace: string;
  name: string;
  unit: string;
  value: number;
  dimensions: Record<string, string>;
}

/** What functions and workers write, as CloudWatch would read it. */
export class Output {
  /** The functions' lines as they were written, which is what is billed. */
  readonly lines: { at: number; actor: Actor; text: string }[] = [];
  readonly #logs: LogEntry[] = [];
  readonly #metrics: MetricValue[] = [];
  #read = 0;

  get logs(): LogEntry[] {
    this.#catchUp();
    return this.#logs;
  }

  /** One entry for each value and each set of dimensions. */
  get metrics(): MetricValue[] {
    this.#catchUp();
    return this.#metrics;
  }

  #catchUp(): void {
    for (; this.#read < this.lines.length; this.#read++) {
      const { at, actor, text } = this.lines[this.#read];
      const line = JSON.parse(text);
      if (!line._aws) this.#logs.push({ ...line, at, actor: actor.name });
      for (const { Namespace: namespace, Dimensions, Metrics } of line._aws?.CloudWatchMetrics ?? []) {
        for (const names of Dimensions) {
          const dimensions = Object.fromEntries(names.map((name: string) => [name, line[name]]));
          for (const { Name: name, Unit: unit } of Metrics) {
            for (const value of [line[name]].flat())
              this.#metrics.push({ at, namespace, name, unit, value, dimensions });
          }
        }
      }
    }
  }
}
