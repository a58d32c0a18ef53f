import type { Client } from "../../sdk/index.ts";
import { sumOf } from "../../shared/protocol/collections.ts";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { worstFirst } from "../explain/finding.ts";
import { explainBlockage, explainDeployment, lookAround, surveyQueues } from "../explain/survey.ts";
import type { TargetFlags } from "../invocation.ts";
import { collect } from "../listing.ts";

const HISTORY_MS = 15 * MINUTE;
const REFRESH_MS = 2 * SECOND;
/** Each queue costs an invocation a reading, so a namespace of many is read less often. */
const REFRESH_MS_PER_QUEUE = 250;

interface Figures {
  backlog: number;
  added: number;
  dispatched: number;
}

type Reading = Awaited<ReturnType<typeof takeReading>>;

async function takeReading(client: Client, target: TargetFlags) {
  const [around, sequences] = await Promise.all([lookAround(client, target), collect(client.sequences.list())]);
  const reports = await surveyQueues(client, around);
  const findings = [
    ...reports.flatMap((report) => report.findings),
    ...sequences.flatMap((sequence) => explainBlockage(sequence, around)),
    ...explainDeployment(around.status, around),
  ];
  return {
    status: around.status,
    workers: around.workers,
    // Workers are sent once, not with each of their queues.
    queues: reports.map(({ queue, level, findings: [worst] }) => {
      return { ...queue, workers: queue.workers.length, level, reason: worst?.reason };
    }),
    findings: findings.sort(worstFirst),
    refreshMs: Math.max(REFRESH_MS, reports.length * REFRESH_MS_PER_QUEUE),
  };
}

/** Reads the namespace for every open page at once, and keeps the figures for charts. Unwatched, it reads nothing. */
export function monitor(client: Client, target: TargetFlags) {
  let samples: { time: number; byQueue: Map<string, Figures> }[] = [];
  let latest: { reading: Promise<Reading>; freshUntil: number } | undefined;

  function remember({ status, queues }: Reading): void {
    const time = Date.parse(status.now);
    const byQueue = new Map(queues.map(({ name, backlog, rates }) => [name, { backlog: backlog.size, ...rates }]));
    samples = [...samples.filter((sample) => sample.time > time - HISTORY_MS && sample.time < time), { time, byQueue }];
  }

  return {
    async read(): Promise<Reading> {
      if (latest && Date.now() < latest.freshUntil) return latest.reading;
      const current = { reading: takeReading(client, target), freshUntil: Number.POSITIVE_INFINITY };
      latest = current;
      try {
        const reading = await current.reading;
        remember(reading);
        current.freshUntil = Date.now() + reading.refreshMs / 2;
        return reading;
      } catch (error) {
        current.freshUntil = 0;
        throw error;
      }
    },

    /** Makes the next reading a new one, so that a change shows at once. */
    forget(): void {
      latest = undefined;
    },

    /** One queue's figures over time, or the sums of all. */
    history(queue?: string): (Figures & { time: number })[] {
      return samples.map(({ time, byQueue }) => {
        const chosen = queue === undefined ? [...byQueue.values()] : [byQueue.get(queue)];
        const sum = (figure: keyof Figures) => sumOf(chosen, (figures) => figures?.[figure] ?? 0);
        return { time, backlog: sum("backlog"), added: sum("added"), dispatched: sum("dispatched") };
      });
    },
  };
}
