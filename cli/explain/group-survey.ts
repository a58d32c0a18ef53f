import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { groupBy, present, sumOf } from "../../shared/protocol/collections.ts";
import type { GroupDescription } from "../../shared/protocol/groups.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { collect, REQUESTS_AT_ONCE } from "../output/listing.ts";
import { count, names } from "../output/words.ts";
import { type Finding, type Surroundings, worstFirst } from "./finding.ts";
import { Tracer } from "./tracer.ts";

// There may be a group for each of many thousands of tenants, so a survey reads only this much.
const GROUPS_READ = 24;
const GROUPS_EXPLAINED = 5;
const TASKS_READ = 100;

/** The first groups that have tasks waiting, the longest wait first. `more` says that there are others. */
interface WaitingGroups {
  groups: GroupDescription[];
  more: boolean;
}

/** The tasks of one queue that were seen in one group's line. `isWhole` says that the line was read to its end. */
export interface GroupWait {
  queue: string;
  size: number;
  isWhole: boolean;
  finding: Finding;
}

async function waitingGroups(client: Client, { namespace }: Surroundings): Promise<WaitingGroups> {
  const listed = await collect(client.groups.list({ namespace }), GROUPS_READ + 1);
  const groups = listed.slice(0, GROUPS_READ).sort((a, b) => b.oldestWaitMs - a.oldestWaitMs);
  return { groups, more: listed.length > GROUPS_READ };
}

/** Says why tasks wait in the namespace's groups. */
export async function surveyGroups(client: Client, around: Surroundings): Promise<Finding[]> {
  const waiting = await waitingGroups(client, around);
  const { findings } = await explainFirst(client, waiting.groups, around);
  return [...findings, ...explainOthers(waiting, around)];
}

/** The same, with the queues that those tasks belong to, and how many invocations it took. */
export async function surveyGroupWaits(client: Client, around: Surroundings) {
  const waiting = await waitingGroups(client, around);
  const [{ findings, calls }, samples] = await Promise.all([
    explainFirst(client, waiting.groups, around),
    inParallel(waiting.groups, (group) => sampleLine(client, group), REQUESTS_AT_ONCE),
  ]);
  const waits = samples.flatMap(({ group, tasks, isWhole }) =>
    groupBy(tasks, ({ queue }) => queue).map((alike): GroupWait => {
      const finding = findings.find((each) => each.group === group.key) ?? explainBriefly(group, alike[0], around);
      return { queue: alike[0].queue, size: alike.length, isWhole, finding };
    }),
  );
  return {
    ...waiting,
    findings: [...findings, ...explainOthers(waiting, around)],
    waits,
    /** Whether every waiting task was seen. If not, any queue may have more of them than `waits` tells. */
    isWhole: !waiting.more && samples.every(({ isWhole }) => isWhole),
    isUnread: unreadAmong(samples, waiting.more),
    calls: 1 + calls + samples.length,
  };
}

type Sample = Awaited<ReturnType<typeof sampleLine>>;

/** Tells by a group's key whether it may have waiting tasks that the samples lack. `more` groups had no sample. */
function unreadAmong(samples: Sample[], more: boolean): (key: string) => boolean {
  const isWholeByKey = new Map(samples.map(({ group, isWhole }) => [group.key, isWhole]));
  return (key) => !(isWholeByKey.get(key) ?? !more);
}

/** Whether any of a queue's newest tasks is of such a group. A long line says nothing against a queue that has none. */
export async function usesUnreadGroup(
  client: Client,
  where: { namespace?: string; queue: string },
  isUnread: (key: string) => boolean,
): Promise<boolean> {
  const newest = await collect(client.tasks.list(where), TASKS_READ);
  return newest.some(({ options: { group } }) => group !== undefined && isUnread(group.key));
}

function explainBriefly({ key, waiting }: GroupDescription, task: TaskDescription, { command }: Surroundings): Finding {
  return {
    level: "held",
    reason: task.reason ?? "GROUP_AT_LIMIT",
    group: key,
    headline: `${count(waiting, "task waits", "tasks wait")} in the group ${quote(key)}.`,
    facts: [],
    remedies: [{ advice: "See why", command: command("group describe", [key]) }],
  };
}

function explainOthers({ groups, more }: WaitingGroups, around: Surroundings): Finding[] {
  const others = groups.slice(GROUPS_EXPLAINED);
  if (others.length === 0) return [];
  const tasks = sumOf(others, ({ waiting }) => waiting);
  const headline = `${more ? "At least " : ""}${count(others.length, "more group")} ${others.length === 1 ? "has" : "have"} ${count(tasks, "task")} waiting.`;
  const remedies = [{ advice: "List the groups", command: around.command("group list") }];
  return [{ level: "held", reason: "MORE_GROUPS", headline, facts: [], remedies }];
}

/** Says why one queue's tasks wait in groups. A group spans queues, so only its tasks can tell which ones it holds back. */
export async function surveyGroupsOn(client: Client, queue: string, around: Surroundings): Promise<Finding[]> {
  const { groups, more } = await waitingGroups(client, around);
  const samples = await inParallel(groups, (group) => sampleLine(client, group), REQUESTS_AT_ONCE);
  const ofQueue = samples.filter(({ tasks }) => tasks.some((task) => task.queue === queue));
  const ofOthers = samples.filter((sample) => !ofQueue.includes(sample));
  const withCalls = (await inParallel(ofOthers, (sample) => ifCallsWait(client, sample), REQUESTS_AT_ONCE)).filter(
    present,
  );
  const holding = [...ofQueue.map(({ group }) => group), ...withCalls];
  const explained = await explainFirst(client, holding, around);
  const findings = explained.findings.map((finding) =>
    withCalls.some(({ key }) => key === finding.group)
      ? {
          ...finding,
          facts: [...finding.facts, "Calls wait there. No listing shows those, so they may be of another queue."],
        }
      : { ...finding, queue },
  );
  const unsure = samples.filter(({ group, isWhole }) => !holding.includes(group) && !isWhole).map(({ group }) => group);
  const others = [...holding.slice(GROUPS_EXPLAINED), ...unsure].map(({ key }) => key);
  if (others.length === 0 && !more) return findings;
  const where = { namespace: around.namespace, queue };
  if (holding.length === 0 && !(await usesUnreadGroup(client, where, unreadAmong(samples, more)))) return findings;
  const unread = [
    ...(others.length > 0 ? [`Not read in full: ${names(others)}.`] : []),
    ...(more ? [`Only the first ${GROUPS_READ} groups with tasks waiting were read.`] : []),
  ];
  return [...findings, { ...explainUnread(queue, findings.length > 0, around), facts: unread }];
}

/** Says that a queue may have tasks among those that a survey did not see. */
export function explainUnread(queue: string, hasKnownWaits: boolean, { command }: Surroundings): Finding {
  return {
    level: "held",
    reason: "MORE_GROUPS",
    queue,
    headline: `Tasks of ${quote(queue)} may wait in ${hasKnownWaits ? "other " : ""}groups.`,
    facts: [`Only the first ${TASKS_READ} tasks of each of the first ${GROUPS_READ} groups were read.`],
    remedies: [{ advice: "List all that waits", command: command("tasks", [], { queue, state: "parked" }) }],
  };
}

async function sampleLine(client: Client, group: GroupDescription) {
  // With a queue in the filter, the listing would read a line to its end to find that none of it matches.
  const { namespace, key } = group;
  const parked = await collect(client.tasks.list({ namespace, group: key, state: "parked" }), TASKS_READ);
  return { group, tasks: parked.filter((task) => task.waitsForGroup), isWhole: parked.length < TASKS_READ };
}

/** The group, if its line is longer than its listing. The line is counted again, in case it has only moved meanwhile. */
async function ifCallsWait(client: Client, { group, tasks, isWhole }: Sample) {
  if (!isWhole || group.waiting <= tasks.length) return undefined;
  const { waiting } = await client.groups.describe(group.key, { namespace: group.namespace });
  return waiting > tasks.length ? group : undefined;
}

async function explainFirst(client: Client, groups: GroupDescription[], around: Surroundings) {
  const tracer = new Tracer(client, around);
  const findings = await inParallel(groups.slice(0, GROUPS_EXPLAINED), (group) => tracer.explainGroup(group), 2);
  return { findings: findings.sort(worstFirst), calls: tracer.calls };
}
