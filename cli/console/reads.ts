import type { Client } from "../../sdk/index.ts";
import { DEFAULT_NAMESPACE } from "../../shared/protocol/operation.ts";
import { commandWriter } from "../explain/finding.ts";
import { lookAround } from "../explain/survey.ts";
import { Tracer } from "../explain/tracer.ts";
import { explainTrouble } from "../explain/trouble.ts";
import type { TargetFlags } from "../grammar/invocation.ts";
import { latestTask } from "../tasks/jobs.ts";
import { listEvents } from "./events.ts";
import { examples } from "./examples.ts";
import { listGroups, readGroup } from "./groups.ts";
import { readHistory } from "./history.ts";
import { detailed, outlineJob } from "./jobs.ts";
import type { Monitor } from "./monitor.ts";
import { paceOf } from "./pace.ts";
import { patrol } from "./patrol.ts";
import { listSchedules, listSequences, readSchedule, readSequence } from "./recurring.ts";
import { targetIn } from "./target.ts";
import { countTasks, listTasks, selectTasks } from "./task-list.ts";

export interface Setting {
  /** The flags that the commands on the page need to reach this deployment. */
  target: TargetFlags;
  /** The address of the CloudWatch dashboard, on AWS. */
  dashboard?: string;
}

type Query = Record<string, string>;
export type Reads = ReturnType<typeof consoleReads>;

/** What the page may read. An answer's `refreshMs` says when to ask again, and grows with what the answer cost. */
export function consoleReads(client: Client, watched: Monitor, { target, dashboard }: Setting) {
  const glanceAt = patrol(watched);

  return {
    /** Costs one invocation however large the deployment is, so the page takes it as its sign of life. */
    async status(namespace: string) {
      const command = commandWriter(targetIn(namespace, target));
      const status = await client.status();
      return {
        ...status,
        trouble: explainTrouble(status, command),
        home: target.namespace ?? DEFAULT_NAMESPACE,
        dashboard,
        examples: examples(command),
        refreshMs: paceOf(1),
      };
    },

    async overview(namespace: string) {
      const askedAt = Date.now();
      const { namespaces, startedAt, ...reading } = await watched.read(namespace);
      const elsewhere = glanceAt(namespaces, askedAt, reading.refreshMs).filter(
        (glance) => glance.namespace !== namespace,
      );
      return { ...reading, elsewhere, ageMs: Date.now() - startedAt };
    },

    async task(namespace: string, { id = "" }: Query) {
      const [task, around] = await Promise.all([
        client.task(id, { namespace }).describe(),
        lookAround(client, targetIn(namespace, target)),
      ]);
      const [latest, { outline, timeline, calls }] = await Promise.all([
        latestTask(client, task),
        outlineJob(client, task, around.now),
      ]);
      const tracer = new Tracer(client, around);
      const finding = await tracer.explainTask(latest);
      return {
        task: detailed(task),
        latest: detailed(latest),
        outline,
        timeline,
        finding,
        streamCommand: latest.streamed && around.command("tasks stream", [task.id]),
        refreshMs: paceOf(3 + calls + tracer.calls),
      };
    },

    history: (namespace: string, query: Query) => readHistory(client, namespace, query),
    events: (namespace: string, query: Query) => listEvents(client, namespace, query),
    tasks: (namespace: string, query: Query) => listTasks(client, namespace, query),
    count: (namespace: string, query: Query) => countTasks(client, namespace, query),
    selection: (namespace: string, query: Query) => selectTasks(client, namespace, query),
    groups: (namespace: string, query: Query) => listGroups(client, namespace, query),
    group: (namespace: string, { name = "" }: Query) => readGroup(client, targetIn(namespace, target), name),
    schedules: (namespace: string) => listSchedules(client, namespace),
    schedule: (namespace: string, { name = "" }: Query) => readSchedule(client, namespace, name),
    sequences: async (namespace: string) => listSequences(client, namespace, await watched.read(namespace)),
    sequence: async (namespace: string, { name = "" }: Query) =>
      readSequence(client, namespace, name, await watched.read(namespace)),
  };
}
