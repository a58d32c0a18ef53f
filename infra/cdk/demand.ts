import { type Config, declaredQueue } from "../../shared/protocol/config.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { fields, name } from "../../shared/protocol/fields.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { refuseTokens } from "./props.ts";

/** What the other variables leave of Lambda's 4 KB of environment. */
const ROOM_BYTES = 2500;

const queueRef = fields({ namespace: name, queue: name });

/**
 * The queues for which `metricDemand` was called. They travel in the environment, since the configuration file is
 * already written by then.
 */
export class DemandQueues {
  readonly #config: Config;
  readonly #entries = new Set<string>();

  constructor(config: Config) {
    this.#config = config;
  }

  add(namespace: string, queue: string): void {
    refuseTokens({ namespace, queue }, "metricDemand");
    validate(queueRef, { namespace, queue }, "metricDemand");
    if (declaredQueue(this.#config, namespace, queue)?.metrics) return;
    this.#entries.add(JSON.stringify([namespace, queue]));
    // Lambda measures the environment as JSON, in which each quotation mark is escaped.
    if (Buffer.byteLength(JSON.stringify(this.toString())) <= ROOM_BYTES) return;
    throw new TaskberthError(
      "INVALID_REQUEST",
      `metricDemand(${quote(queue)}) passes the ${ROOM_BYTES} bytes that the names of such queues may take. ` +
        'Declare some of them in the configuration with "metrics": true, which has no such limit.',
    );
  }

  /** The value of `TASKBERTH_DEMAND_QUEUES`. */
  toString(): string {
    return `[${[...this.#entries].sort()}]`;
  }
}
