import type { Quarantine } from "../../shared/protocol/queues.ts";
import { quote } from "../../shared/protocol/text.ts";
import type { ReportAnswer } from "../../shared/protocol/workers.ts";
import type { HealthProblem } from "./health.ts";
import type { Host } from "./host.ts";

const without = (all: readonly Quarantine[], others: readonly Quarantine[]) =>
  all.filter(({ queue, activity }) => !others.some((other) => other.queue === queue && other.activity === activity));

const workOf = ({ queue, activity }: Quarantine) => `${quote(activity)} on the queue ${quote(queue)}`;
const explain = (quarantine: Quarantine) =>
  `The worker is quarantined for ${workOf(quarantine)}: ${quarantine.summary}.`;

/** What the control plane has set a registration aside for. It learns of that from the answers to its reports. */
export class Quarantines {
  readonly #host: Host;
  readonly #id: string;
  #current: readonly Quarantine[] = [];
  #asOf = 0;

  constructor(host: Host, id: string) {
    this.#host = host;
    this.#id = id;
  }

  problems(): HealthProblem[] {
    return this.#current.map((quarantine) => ({ code: "QUARANTINED", message: explain(quarantine) }));
  }

  /** Logs and emits each quarantine that has begun or ended. */
  update({ now, quarantined = [] }: ReportAnswer): void {
    // Several reports are under way at once, and an answer may be overtaken by a later one.
    if (now < this.#asOf) return;
    const { logger, emit } = this.#host;
    const id = this.#id;
    const before = this.#current;
    this.#current = quarantined;
    this.#asOf = now;
    for (const begun of without(quarantined, before)) {
      logger.error(explain(begun), { code: "QUARANTINED", worker: id });
      emit("quarantined", { id, ...begun });
    }
    for (const ended of without(before, quarantined)) {
      logger.info(`The worker is restored for ${workOf(ended)}.`, { worker: id });
      emit("restored", { id, queue: ended.queue, activity: ended.activity });
    }
  }
}
