import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { fields } from "../../shared/protocol/fields.ts";
import type { GroupDescription } from "../../shared/protocol/groups.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { idleHolderReason } from "../explain/holders.ts";
import { lookAround } from "../explain/survey.ts";
import { Tracer } from "../explain/tracer.ts";
import type { TargetFlags } from "../grammar/invocation.ts";
import { collect, REQUESTS_AT_ONCE } from "../output/listing.ts";
import { findTask } from "../tasks/jobs.ts";
import { type TaskRow, taskRow } from "./jobs.ts";
import { paceOf } from "./pace.ts";
import { wholeNumber } from "./query.ts";

const GROUPS_LISTED = 200;
const GROUPS_PER_CALL = 25;
/** Each holder's state costs an invocation. The later holders link to their tasks. */
const HOLDERS_READ = 20;

const extent = fields({ most: wholeNumber.default(GROUPS_LISTED) });

/** The first groups that have tasks waiting, a pause or an override, by key. `more` is the query for any others. */
export async function listGroups(client: Client, namespace: string, query: Record<string, string>) {
  const { most } = validate(extent, query, "page");
  const listed = await collect(client.groups.list({ namespace, all: true }), most + 1);
  return {
    groups: listed.slice(0, most),
    more: listed.length > most ? { most: String(most + GROUPS_LISTED) } : undefined,
    refreshMs: paceOf(listed.length / GROUPS_PER_CALL),
  };
}

/** A holder's row says why it has its permit, where its state does not. */
function holderRow(group: GroupDescription, task: TaskDescription): TaskRow {
  return { ...taskRow(task), reason: idleHolderReason(group, task.id, task) ?? task.reason };
}

export async function readGroup(client: Client, target: TargetFlags, key: string) {
  const { namespace } = target;
  const group = await client.groups.describe(key, { namespace });
  // A task has two permits while a run that ignored its abort goes on beside the next.
  const ids = [...new Set(group.holders)];
  const tasks = await inParallel(ids.slice(0, HOLDERS_READ), (id) => findTask(client, namespace, id), REQUESTS_AT_ONCE);
  const tracer = group.waiting > 0 ? new Tracer(client, await lookAround(client, target)) : undefined;
  const finding = await tracer?.explainGroup(group);
  return {
    group,
    finding,
    holders: ids.map((id, at) => ({ id, task: tasks[at] && holderRow(group, tasks[at]) })),
    refreshMs: paceOf(3 + tasks.length + (tracer?.calls ?? 0)),
  };
}
