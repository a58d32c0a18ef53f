// Trouble of the control plane's own. Sound workers look silent, deaf or full meanwhile, and must not get the blame.

import type { DeploymentStatus, WorkerDescription } from "../../shared/protocol/queues.ts";
import { count, names, relative } from "../output/words.ts";
import type { CommandWriter, Finding } from "./finding.ts";

const NOTHING_IS_LOST = "Accepted tasks are kept, and no worker is expired for this.";

/** What trouble the deployment has had in the last minute. Throttling is told first, since it cuts workers off too. */
export function explainTrouble(status: DeploymentStatus, command: CommandWriter): Finding | undefined {
  const { throttledAt, cutOffAt } = status;
  const now = Date.parse(status.now);
  if (throttledAt !== undefined) {
    return {
      level: "slow",
      reason: "TABLE_THROTTLED",
      headline: "DynamoDB is throttling the deployment's table.",
      facts: [
        `It last did ${relative(throttledAt, now)}. Tasks start and finish slowly, and new ones may be refused as UNAVAILABLE.`,
        `${NOTHING_IS_LOST} More workers will not help.`,
      ],
      remedies: [
        { advice: "If the load has just grown, slow the producers, and allow DynamoDB half an hour to catch up" },
        { advice: "Before the next such peak, raise the construct's warmThroughput and deploy" },
        {
          advice:
            "If it lasts, one key may be too busy. Find the fastest queue, and give it more partitions or split it",
          command: command("status"),
        },
      ],
    };
  }
  if (cutOffAt === undefined) return undefined;
  return {
    level: "slow",
    reason: "WORKERS_CUT_OFF",
    headline: "The control plane is failing to hear or to reach workers.",
    facts: [
      `It last failed ${relative(cutOffAt, now)}, through a fault of its own or of AWS.`,
      `${NOTHING_IS_LOST} Restarting workers will not help.`,
    ],
    remedies: [
      { advice: "Find the part that fails, and look for errors in its functions' logs", command: command("doctor") },
    ],
  };
}

/** Whether a worker's status may come of heartbeats, registrations or deliveries that the control plane has dropped. */
export const mayBeCutOff = ({ status }: WorkerDescription): boolean =>
  status === "silent" || status === "unreachable" || status === "starting";

/** Takes the place of a finding against these workers. The trouble's own finding has the remedies. */
export function blameTrouble(trouble: Finding, workers: WorkerDescription[]) {
  const ids = workers.filter(mayBeCutOff).map(({ id }) => id);
  const excuse = `${count(ids.length, "worker is", "workers are")} out of touch meanwhile, and may well be sound: ${names(ids, 3)}.`;
  return { reason: trouble.reason, facts: [trouble.headline, ...(ids.length > 0 ? [excuse] : [])], remedies: [] };
}

/** Goes with a finding that there are too few workers, which the trouble may or may not explain. */
export const doubtFrom = ({ headline }: Finding): string =>
  `${headline} Deal with that first, since it can keep workers from registering and from freeing their slots.`;
