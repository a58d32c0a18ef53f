import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { sumOf } from "../../shared/protocol/collections.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { GroupDescription } from "../../shared/protocol/groups.ts";
import { quote } from "../../shared/protocol/text.ts";
import { collect, REQUESTS_AT_ONCE } from "../listing.ts";
import { count, names } from "../output/words.ts";
import { type Finding, type Surroundings, worstFirst } from "./finding.ts";
import { Tracer } from "./tracer.ts";

// There may be a group for each of many thousands of tenants, so a survey reads only this much.
const GROUPS_READ = 24;
const GROUPS_EXPLAINED = 5;
const TASKS_READ = 100;

/** The first groups that have tasks waiting, the longest wait first. `more` says that there are others. */
export async function waitingGroups(client: Client): Promise<{ groups: GroupDescription[]; more: boolean }> {
  const listed = await collect(client.groups.list(), GROUPS_READ + 1).catch(ifGroupsAreUnknown);
  const groups = listed.slice(0, GROUPS_READ).sort((a, b) => b.oldestWaitMs - a.oldestWaitMs);
  return { groups, more: listed.length > GROUPS_READ };
}

/** A deployment of release 1 refuses the operation, and has no groups. */
function ifGroupsAreUnknown(error: unknown): GroupDescription[] {
  if (error instanceof TaskberthError && error.code === "INVALID_REQUEST") return [];
  throw error;
}

/** Says why tasks wait in the namespace's groups. */
export async function surveyGroups(client: Client, around: Surroundings): Promise<Finding[]> {
  const { groups, more } = await waitingGroups(client);
  const findings = await explainFirst(client, groups, around);
  const others = groups.slice(GROUPS_EXPLAINED);
  if (others.length === 0) return findings;
  const tasks = sumOf(others, ({ waiting }) => waiting);
  const headline = `${more ? "At least " : ""}${count(others.length, "more group")} ${others.length === 1 ? "has" : "have"} ${count(tasks, "task")} waiting.`;
  const remedies = [{ advice: "List the groups", command: around.command("group list") }];
  return [...findings, { level: "held", reason: "MORE_GROUPS", headline, facts: [], remedies }];
}

/** Says why one queue's tasks wait in groups. A group spans queues, so only its tasks can tell which ones it holds back. */
export async function surveyGroupsOn(client: Client, queue: string, around: Surroundings): Promise<Finding[]> {
  const { groups, more } = await waitingGroups(client);
  const samples = await inParallel(groups, (group) => sampleLine(client, group, queue), REQUESTS_AT_ONCE);
  const holding = samples.filter(({ holdsQueue }) => holdsQueue).map(({ group }) => group);
  const findings = (await explainFirst(client, holding, around)).map((finding) => ({ ...finding, queue }));
  const unsure = samples.filter(({ holdsQueue, isWhole }) => !holdsQueue && !isWhole).map(({ group }) => group);
  const others = [...holding.slice(GROUPS_EXPLAINED), ...unsure].map(({ key }) => key);
  if (others.length === 0 && !more) return findings;
  const unread = [
    ...(others.length > 0 ? [`Not read in full: ${names(others)}.`] : []),
    ...(more ? [`Only the first ${GROUPS_READ} groups with tasks waiting were read.`] : []),
  ];
  const list = { advice: "List all that waits", command: around.command("tasks", [], { queue, state: "parked" }) };
  const headline = `Tasks of ${quote(queue)} may wait in ${findings.length > 0 ? "other " : ""}groups.`;
  return [...findings, { level: "held", reason: "MORE_GROUPS", queue, headline, facts: unread, remedies: [list] }];
}

async function sampleLine(client: Client, group: GroupDescription, queue: string) {
  // With the queue in the filter, the listing would read a line to its end to find that none of it matches.
  const tasks = await collect(client.tasks.list({ group: group.key, state: "parked" }), TASKS_READ);
  const holdsQueue = tasks.some((task) => task.waitsForGroup && task.queue === queue);
  return { group, holdsQueue, isWhole: tasks.length < TASKS_READ };
}

async function explainFirst(client: Client, groups: GroupDescription[], around: Surroundings): Promise<Finding[]> {
  const tracer = new Tracer(client, around);
  const findings = await inParallel(groups.slice(0, GROUPS_EXPLAINED), (group) => tracer.explainGroup(group), 2);
  return findings.sort(worstFirst);
}
