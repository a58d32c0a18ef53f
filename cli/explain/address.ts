import { describeRequirement, needsPacked, type Requirement } from "../../shared/protocol/offers.ts";
import {
  nobodyServes,
  type QueueDescription,
  type UnservedAddress,
  type WorkerDescription,
} from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { meaningOf } from "../flags/requirements.ts";
import { count, names, perSecond, relative, span } from "../output/words.ts";
import { type Case, cancelling, moving, startWorker } from "./address-case.ts";
import { capacityFacts } from "./capacity.ts";
import type { Finding, Level, Surroundings } from "./finding.ts";
import { outlook } from "./outlook.ts";
import { quarantineAccount } from "./quarantine.ts";
import { raisingRate } from "./remedies.ts";
import { couldRun, placementAt } from "./serving.ts";
import { likeliestFirst, misspelling } from "./spelling.ts";
import { blameTrouble, doubtFrom, mayBeCutOff } from "./trouble.ts";

type Account = Pick<Finding, "facts" | "remedies">;

const ACCOUNTS: Record<string, (known: Case) => Account> = {
  NO_QUEUE_DECLARATION: undeclared,
  NO_LIVE_POLLERS: noLivePollers,
  POLLERS_INCOMPATIBLE: incompatible,
  POLLERS_UNREACHABLE: unreachable,
  POLLERS_AT_CAPACITY: atCapacity,
  RATE_LIMITED: rateLimited,
  QUEUE_AT_LIMIT: atLimit,
  QUEUE_PAUSED: paused,
  DISPATCH_DELAYED: dispatchDelayed,
};

const HELD_ON_PURPOSE = [
  "RATE_LIMITED",
  "QUEUE_AT_LIMIT",
  "QUEUE_PAUSED",
  "GROUP_AT_LIMIT",
  "GROUP_RATE_LIMITED",
  "GROUP_PAUSED",
];

export function levelOf(reason: string): Level {
  if (nobodyServes(reason)) return "stuck";
  return HELD_ON_PURPOSE.includes(reason) ? "held" : "slow";
}

type Place = Requirement & { activity: string; node?: string | null };

/** The same for the tasks of one queue that ask the same of a worker, whatever their payloads. */
export const addressKey = (place: Place): string => JSON.stringify([place.activity, place.node, meaningOf(place)]);

/** There may be two, since tasks with bytes or large payloads wait apart from the others. */
export function addressesAt({ unserved }: Pick<QueueDescription, "unserved">, place: Place): UnservedAddress[] {
  return unserved.filter((address) => addressKey(address) === addressKey(place));
}

/** The address of a place whose tasks are worst off. */
export function findAddress(queue: Pick<QueueDescription, "unserved">, place: Place): UnservedAddress | undefined {
  const addresses = addressesAt(queue, place);
  return addresses.find(({ reason }) => nobodyServes(reason)) ?? addresses[0];
}

/** Says why an address's tasks are parked, from the workers that there are and the ones that there were. */
export function explainAddress(
  queue: QueueDescription,
  address: UnservedAddress,
  around: Surroundings,
  tasks: TaskDescription[] = [],
): Finding {
  const { activity, node, waiting, oldestWaitMs } = address;
  // An address has the reason of its oldest task, and a retry may be waiting for other workers than that one.
  const reason = tasks[0]?.reason ?? address.reason;
  const pool = queue.workers.filter(({ status }) => !["cordoned", "resting", "stopping", "silent"].includes(status));
  const fit = queue.workers.filter((worker) => couldRun(worker, placementAt(queue.name, address)));
  const about = queue.backlog.estimated && waiting > 1000 ? "About " : "";
  const amount = count(about ? Number(waiting.toPrecision(2)) : waiting, `${quote(activity)} task`);
  const pinned = node ? ` for the node ${quote(node)}` : "";
  const requirement = describeRequirement(address);
  const needing = requirement && ` that ${waiting === 1 ? "needs" : "need"} ${requirement}`;
  const wait = waiting === 1 ? `has waited on ${quote(queue.name)}` : `wait on ${quote(queue.name)}, the oldest`;
  const finding: Finding = {
    level: levelOf(reason),
    reason,
    queue: queue.name,
    headline: `${about}${amount}${pinned}${needing} ${wait} for ${span(oldestWaitMs)}.`,
    ...(ACCOUNTS[reason] ?? unknownReason)({ ...around, queue, address, pool, fit, tasks }),
  };
  const { trouble } = around;
  if (!trouble || finding.level === "held") return finding;
  if (reason === "DISPATCH_DELAYED" || fit.some(mayBeCutOff)) return { ...finding, ...blameTrouble(trouble, fit) };
  return { ...finding, facts: [...finding.facts, doubtFrom(trouble)] };
}

function undeclared(known: Case): Account {
  const { queue, address } = known;
  const nearest =
    address.nearestQueue === undefined ? [] : [`The nearest declared queue is ${quote(address.nearestQueue)}.`];
  return unserved(known, [
    `${quote(queue.name)} is not declared, and no worker polls it. Check the name where the task was made, as in continueWith.`,
    ...nearest,
  ]);
}

function noLivePollers(known: Case): Account {
  const { queue, address } = known;
  const facts = [`No ${queue.workers.length > 0 ? "available " : ""}worker polls ${quote(queue.name)}.`];
  const elsewhere = known.workers.filter(
    (worker) => worker.activities.includes(address.activity) && !worker.queues.includes(queue.name),
  );
  if (elsewhere.length > 0) {
    const polled = elsewhere.flatMap((worker) => worker.queues);
    facts.push(`${workers(elsewhere, "offers", "offer")} ${quote(address.activity)}, but on ${names(polled)}.`);
    facts.push(...misspelling(queue.name, polled));
  }
  return unserved(known, facts);
}

function incompatible(known: Case): Account {
  const { queue, address, pool } = known;
  const activity = quote(address.activity);
  const offering = pool.filter((worker) => worker.activities.includes(address.activity));
  if (pool.length === 0) return noLivePollers(known);
  if (address.gap) return unserved(known, [`${isAboutOne(known) ? "It" : "Each"} ${address.gap}.`]);
  if (offering.length === 0 || !address.node) {
    const offered = likeliestFirst(
      address.activity,
      pool.flatMap((worker) => worker.activities),
    );
    const one = pool.length === 1;
    return unserved(known, [
      `${workers(pool, "polls", "poll")} ${quote(queue.name)}, but ${one ? "it does not offer" : "none offers"} ${activity}.`,
      `${one ? "It offers" : "They offer"} ${names(offered)}.`,
      ...misspelling(address.activity, offered),
    ]);
  }
  const nodes = likeliestFirst(
    address.node,
    offering.flatMap((worker) => worker.node ?? []),
  );
  const one = offering.length === 1;
  return unserved(known, [
    `${workers(offering, "offers", "offer")} ${activity}, but ${one ? "it is not" : "none is"} on ${quote(address.node)}.`,
    nodes.length > 0 ? `${one ? "It is" : "They are"} on ${names(nodes)}.` : "No node is named by any of them.",
    // Nodes are often numbered, so that only a difference of case suggests a slip.
    ...misspelling(address.node, nodes, 0),
  ]);
}

/** What the reasons that mean "no fit worker" have in common. */
function unserved(known: Case, facts: string[]): Account {
  const { address, fit, command } = known;
  const { activity, census } = address;
  const withStatus = (status: string) => fit.filter((worker) => worker.status === status);
  const [cordoned, silent, stopping] = [withStatus("cordoned"), withStatus("silent"), withStatus("stopping")];
  const them = isAboutOne(known) ? "it" : "them";
  const could = (some: WorkerDescription[], state: string) =>
    some.length > 0
      ? [`${count(some.length, "worker")} could run ${them}, but ${some.length === 1 ? "is" : "are"} ${state}.`]
      : [];
  const age = census.lastCompatiblePollerAgeMs;
  const history =
    age === null
      ? `No worker that could run ${them} has been seen in the last 30 days.`
      : `The last worker that could run ${them} was seen ${span(age)} ago.`;
  const requirement = describeRequirement(address);
  const having = requirement && `, on a machine that has ${requirement}`;
  const outdated = known.pool.filter((worker) => worker.plainPayloadsOnly && worker.activities.includes(activity));
  const upgrade = { advice: `Upgrade the Taskberth SDK of ${names(outdated.map(({ id }) => id))}` };
  const uncordon = {
    advice: "Lift the cordon",
    command: command(
      "workers uncordon",
      cordoned.map(({ id }) => id),
    ),
  };
  return {
    facts: [
      ...facts,
      ...could(cordoned, "cordoned"),
      ...could(silent, "sending no heartbeats"),
      ...could(withStatus("resting"), "resting for a few minutes, since ECS has too many"),
      ...could(stopping, "shutting down"),
      ...(fit.length === 0 ? [history] : []),
    ],
    remedies: [
      ...(cordoned.length > 0 ? [uncordon] : []),
      ...(needsPacked(address) && outdated.length > 0 ? [upgrade] : []),
      startWorker(known, `Start a worker that offers ${quote(activity)}${having}; waiting tasks start at once`),
      ...moving(known, them),
      cancelling(known, them),
    ],
  };
}

const isAboutOne = ({ tasks, address }: Case) => (tasks.length || address.waiting) === 1;

function unreachable(known: Case): Account {
  const deaf = known.fit.filter((worker) => worker.status === "unreachable");
  const which = deaf.length > 0 ? `: ${names(deaf.map(({ id }) => id))}` : "";
  return {
    facts: [
      `Every worker that offers ${quote(known.address.activity)} sends heartbeats but does not pick up deliveries${which}.`,
      "Heartbeats go to Lambda and deliveries come from SQS, so the likely causes are no route to SQS, " +
        "no sqs:ReceiveMessage permission, or a handler that blocks the event loop.",
    ],
    remedies: [
      {
        advice: "On one of those machines, with the worker's credentials, find what is missing",
        command: known.command("doctor --role worker"),
      },
      startWorker(known, "Or start a worker elsewhere"),
    ],
  };
}

function atCapacity(known: Case): Account {
  const { waitsForWarmUntil } = known.tasks[0] ?? known.address;
  if (waitsForWarmUntil !== undefined) return awaitingWarm(known, waitsForWarmUntil);
  const serving = known.fit.filter((worker) => known.pool.includes(worker));
  const { queue, address, tasks } = known;
  const avoids = tasks[0] && (tasks[0].avoids ?? []);
  const aside = quarantineAccount(serving, { queue: queue.name, activity: address.activity }, known);
  // A survey of the queue has a finding of its own for each quarantine.
  const evidence = tasks.length > 0 ? aside.facts : [];
  return {
    facts: [...capacityFacts({ queue, address, serving, avoids }), ...evidence, outlook(queue)],
    remedies: [
      ...(tasks.length > 0 ? aside.remedies : []),
      startWorker(known, address.needs ? "Add a worker" : "Add a worker, or raise the workers' concurrency"),
      {
        advice: "See what holds the slots",
        command: known.command("tasks", [], { queue: known.queue.name, state: "running" }),
      },
    ],
  };
}

function awaitingWarm(known: Case, until: string): Account {
  const [task] = known.tasks;
  const who = isAboutOne(known) ? "It" : task ? "The first" : "The oldest";
  const key = task?.options.affinity ? `the affinity key ${quote(task.options.affinity.key)}` : "its affinity key";
  const running = known.command("tasks", [], { queue: known.queue.name, state: "running" });
  return {
    facts: [
      `${who} waits for a busy worker that is warm for ${key}, though another worker has room.`,
      `That wait ends ${relative(until, known.now)}, and then any free worker takes it.`,
    ],
    remedies: [
      { advice: "See what the warm workers are running", command: running },
      { advice: "If a cold start costs less than this wait, submit with a shorter affinity wait" },
    ],
  };
}

function dispatchDelayed({ address, fit, command }: Case): Account {
  const withRoom = fit.filter(({ status, slotsInUse, concurrency }) => status === "active" && slotsInUse < concurrency);
  const them = address.waiting === 1 ? "it" : "them";
  return {
    facts: [
      `${workers(withRoom, "has", "have")} room, and the control plane has not handed ${them} over yet.`,
      "That usually takes well under a second. If it lasts, the control plane is slow or failing, and more workers will not help.",
    ],
    remedies: [
      {
        advice: "If it lasts, check the deployment, and look for errors in its functions' logs",
        command: command("doctor"),
      },
    ],
  };
}

function rateLimited({ queue, command }: Case): Account {
  const limit = queue.rateLimit;
  if (!limit) return { facts: ["The rate limit has just been lifted."], remedies: [] };
  const source = limit.source === "override" ? "An operator's override" : "The configuration";
  const effect = limit.perSecond === 0 ? ", so nothing starts" : `, with a burst of ${limit.burst}`;
  const clear = {
    advice: "Go back to the configuration's limit",
    command: command("queue limit --clear", [queue.name]),
  };
  return {
    facts: [
      `${source} limits ${quote(queue.name)} to ${perSecond(limit.perSecond)}${effect}.`,
      ...(limit.perSecond > 0
        ? [`At that rate the present backlog takes ${span((queue.backlog.size / limit.perSecond) * 1000)}.`]
        : []),
    ],
    remedies: [
      ...(limit.source === "override" ? [clear] : []),
      ...raisingRate(limit, (rate, burst) => command("queue limit", [queue.name, rate], { burst })),
    ],
  };
}

/** A permit lasts as long as its task's slot, so the slots that the queue's tasks hold tell where the permits are. */
function atLimit({ queue, command }: Case): Account {
  const { name, concurrency, running } = queue;
  if (concurrency === null) return { facts: ["The queue's concurrency has just been removed."], remedies: [] };
  const silent = queue.workers.filter(({ status, slotsInUse }) => status === "silent" && slotsInUse > 0);
  const facts = [
    `The configuration lets ${quote(name)} run ${count(concurrency, "task")} at once, so more workers will not help.`,
  ];
  if (running > 0) {
    facts.push(
      `Its tasks hold ${count(running, "slot")}. A task keeps its permit as long as its slot, so one that was cancelled or timed out counts until its handler returns.`,
    );
  }
  if (silent.length > 0) {
    facts.push(
      `${names(silent.map(({ id }) => id))} stopped sending heartbeats. A silent worker's tasks keep their permits until it is expired.`,
    );
  }
  if (running < concurrency) {
    facts.push(
      `${count(concurrency - running, "permit has", "permits have")} no slot. Such a permit is changing hands or, after a fault, comes back within about 3 minutes.`,
    );
  }
  return {
    facts: [...facts, outlook(queue)],
    remedies: [
      { advice: "See the tasks that are running", command: command("tasks", [], { queue: name, state: "running" }) },
      { advice: "If those are too few, see whose slots are in use", command: command("workers", [], { queue: name }) },
      { advice: "Raise the queue's configured concurrency and deploy, if what the tasks call can take it" },
    ],
  };
}

export function paused({ queue, command }: Pick<Case, "queue" | "command">): Account {
  return {
    facts: [`An operator paused ${quote(queue.name)}. It accepts tasks and starts none; a deploy does not undo that.`],
    remedies: [{ advice: "Resume it", command: command("queue resume", [queue.name]) }],
  };
}

function unknownReason({ address: { reason, census } }: Case): Account {
  const { workersInPool, compatibleWorkers } = census;
  return {
    facts: [`The pool has ${count(workersInPool, "worker")}, of which ${compatibleWorkers} could run this.`],
    remedies: [{ advice: `This version of the command line does not know ${reason}; a newer one may say more` }],
  };
}

function workers(some: WorkerDescription[], singular: string, plural: string): string {
  return count(some.length, `worker ${singular}`, `workers ${plural}`);
}
