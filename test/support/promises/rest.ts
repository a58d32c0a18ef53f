import { groupOf } from "../../../shared/features/groups/group.rules.ts";
import { addressKey } from "../../../shared/matching/queues.store.ts";
import { queueConfig } from "../../../shared/protocol/config.ts";
import { MINUTE } from "../../../shared/protocol/limits.ts";
import { waitingAddressOf } from "../../../shared/tasks/address.rules.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import type { World } from "../world/index.ts";
import type { Complaint } from "./broken.ts";
import { fullAtOf, type Groups } from "./groups.ts";
import { isAddressOf, type Ledger, offers, owedBy, serves, tokensOf } from "./ledger.ts";
import { isUndeclared } from "./reasons.ts";

/** What is due later than this is waiting on purpose. */
const SOON_MS = 2 * MINUTE;

const liveWorkers = (world: World) =>
  world.workers.filter(({ actor, id, stopped }) => actor.state === "running" && id !== undefined && !stopped);

/** Why a task has to wait, going by the processes that really run; undefined if it does not have to. */
export function trueReason(world: World, ledger: Ledger, groups: Groups, task: Task): string | undefined {
  return task.status.forGroup ? groups.obstacle(task, world.now) : reasonOfAddress(world, ledger, task);
}

function reasonOfAddress(world: World, ledger: Ledger, task: Task): string | undefined {
  const { paused, rateLimit } = ledger.restraint(task);
  if (paused) return "QUEUE_PAUSED";
  if (rateLimit?.perSecond === 0) return "RATE_LIMITED";
  const pool = liveWorkers(world).filter(
    ({ id, options }) => serves(options, task) && !ledger.worker(id)?.item.cordoned.BOOL,
  );
  const canRun = (options) => offers({ ...options, activities: Object.keys(options.activities) }, task);
  if (pool.some(({ options }) => canRun(options))) return undefined;
  if (pool.length > 0) return "POLLERS_INCOMPATIBLE";
  const wasServed = world.workers.some(
    ({ id, options }) => id !== undefined && serves(options, task) && canRun(options),
  );
  return isUndeclared(world, task) && !wasServed ? "NO_QUEUE_DECLARATION" : "NO_LIVE_POLLERS";
}

/** Whatever keeps the world from being at rest. */
export function* unrest(world: World, ledger: Ledger, groups: Groups): Generator<Complaint> {
  for (const { doc: task, item } of ledger.unfinished.values()) {
    const { id, status, outbox } = task;
    const dueAt = status.until ?? status.checkAt;
    if (outbox) yield [1, `task ${id} still owes ${outbox.effects[0].type}`];
    else if (status.state === "running") yield [1, `task ${id} is still running`];
    else if (dueAt <= world.now + SOON_MS) yield [1, `task ${id} is still ${status.state}`];
    else if (dueAt !== undefined && !item.dk) yield [1, `task ${id} is ${status.state}, and not in the due index`];
    else if (status.forGroup) yield* needlessWait(world, groups, task);
    else if (status.state === "parked") yield* silence(world, ledger, task);
    else if (task.run === 0 && task.debounce?.after && !ledger.currentOf(task.namespace, task.debounce.after)) {
      yield [5, `task ${id} still waits for ${task.debounce.after}, which has ended`];
    }
  }
  yield* strandedPermits(ledger, groups);
  for (const { item } of ledger.all("QP")) if (item.holders) yield [6, `no slot holds the permits of ${item.pk.S}`];
  for (const { body } of world.queues.intake.messages) {
    if (!ledger.draining) yield [1, `the intake queue still holds ${body.slice(0, 100)}`];
  }
  for (const { doc } of ledger.all("E")) if (doc.retryAt) yield [4, `the event ${doc.type} is not published`];
  for (const { doc, item } of ["Q", "C", "SQ"].flatMap((kind) => ledger.all(kind))) {
    for (const { type } of owedBy(doc)) yield [type === "publishEvent" ? 4 : 1, `${item.pk.S} still owes ${type}`];
  }

  const live = liveWorkers(world);
  for (const worker of ledger.all("W")) {
    const { id } = worker.doc;
    if (!live.some((process) => process.id === id)) yield [6, `worker ${id} has gone, and is still registered`];
    else if (tokensOf(worker).length > 0) yield [6, `worker ${id} still holds the slots ${tokensOf(worker)}`];
    else if (worker.item.probe) yield [5, `worker ${id} is still passed over`];
    else if (
      !worker.item.cordoned.BOOL &&
      ledger.all("V").filter(({ doc }) => doc.id === id).length < worker.doc.queues.length
    ) {
      yield [5, `worker ${id} is idle, and is not listed as vacant in all its pools`];
    }
  }
  for (const { id, actor } of live) if (!ledger.worker(id)) yield [5, `${actor.name} runs, and is not registered`];
}

function* needlessWait(world: World, groups: Groups, task: Task): Generator<Complaint> {
  // A rate holds a task back for good only if it would still do so with a full bucket.
  const obstacle = groups.obstacle(task, Math.max(world.now, fullAtOf(groups.item(groupOf(task)))));
  if (!obstacle) yield [5, `task ${task.id} is still in line, though its group could admit it`];
}

/** At rest no handler runs, so every permit and turn must be that of an unfinished task. */
function* strandedPermits(ledger: Ledger, groups: Groups): Generator<Complaint> {
  for (const group of ledger.all("GR")) {
    const { key, turn } = group.doc;
    const held = groups.members(group.doc).map(({ permit }) => permit?.id);
    for (const id of groups.permitsOf(group))
      if (!held.includes(id)) yield [6, `no task holds the permit ${id} of ${key}`];
    if (turn !== undefined && !groups.isTurnInUse(group.doc))
      yield [6, `${turn} has ended, and has the turn in ${key}`];
  }
}

function* silence(world: World, ledger: Ledger, task: Task): Generator<Complaint> {
  const { id, namespace, queue } = task;
  const reason = reasonOfAddress(world, ledger, task);
  if (!reason) return yield [5, `task ${id} is still parked, though a worker could take it`];
  const recorded = ledger.get(addressKey(waitingAddressOf(task)))?.doc.reason;
  if (recorded !== reason) return yield [4, `task ${id} waits for ${reason}, and its address says ${recorded}`];
  if (reason === "QUEUE_PAUSED" || reason === "RATE_LIMITED") return;

  const { availabilityTimeout, unservedAlarmAfter } = queueConfig(world.config, namespace, queue);
  if (availabilityTimeout <= SOON_MS) return yield [4, `task ${id} has outlasted its queue's availabilityTimeout`];
  const events = world.events.filter(
    ({ type, detail }) => isAddressOf(task, detail) && !["DispatchRestored", "DispatchCleared"].includes(type),
  );
  if (availabilityTimeout === undefined && !events.some(({ detail }) => detail.reason === reason)) {
    yield [4, `task ${id} waits for ${reason}, and no event says so`];
  }
  if (unservedAlarmAfter > SOON_MS) return;
  if (!events.some(({ detail }) => detail.page)) yield [4, `nobody serves task ${id}, and nobody was paged`];
  if (!world.metrics.findLast(({ name, dimensions }) => name === "UnservedDispatches" && !dimensions.Queue)?.value) {
    yield [4, `nobody serves task ${id}, and the alarm's metric is 0`];
  }
}

/** Items that stand for work or for workers. */
const TRANSIENT = {
  B: "pointer",
  W: "worker",
  Q: "address",
  M: "kind of worker",
  K: "roster",
  V: "vacancy",
  VR: "vacancy for units",
  GR: "group",
  QP: "list of permits",
  U: "claim",
  J: "deletion",
};

/** Payload items that nothing refers to. A function that dies leaves them for their audit. */
export function* strayPayloads(world: World, ledger: Ledger): Generator<Complaint> {
  const refs = ledger.all("P").map(({ item }) => item.pk.S.slice("P#".length));
  const documents = refs.length > 0 ? world.table.dump().map((item) => item.doc?.S) : [];
  for (const ref of refs)
    if (!documents.some((doc) => doc?.includes(ref))) yield [6, `nothing holds the payload ${ref}`];
}

/** What is left of appends that were given up. A chunk that a late request puts back goes with its sequence. */
export function* strayInputs(ledger: Ledger): Generator<Complaint> {
  for (const { doc } of ledger.all("SA")) yield [6, `the attempt at the append ${doc.id} remains`];
  const rows = (kind: string) => ledger.all("SI").filter(({ item }) => item.sk.S.startsWith(`${kind}#`));
  const unfiled = ledger.all("SQ").flatMap(({ doc }) => owedBy(doc, "fileInputs"));
  const filed = [...rows("B").map(({ doc }) => doc), ...unfiled.map(({ batch }) => batch)];
  for (const { item } of rows("C").filter(({ late }) => !late)) {
    if (!filed.some(({ staging }) => item.sk.S.includes(staging))) yield [6, `no append has the inputs ${item.sk.S}`];
  }
}

/** Whatever is left when every task has ended and every worker has gone. */
export function* leftovers(world: World, ledger: Ledger, groups: Groups): Generator<Complaint> {
  yield* unrest(world, ledger, groups);
  for (const [kind, name] of Object.entries(TRANSIENT)) {
    for (const { item } of ledger.all(kind)) {
      const lasting = item.ttl !== undefined || item.sk.S === "C";
      if (!lasting) yield [6, `the ${name} ${item.pk.S} ${item.sk.S} remains`];
    }
  }
  for (const { pk, ttl } of world.table.dump()) {
    if (pk.S.startsWith("WS#") && !ttl) yield [6, `a bank of ${pk.S} remains`];
  }
  for (const id of world.inboxes.keys()) yield [6, `the inbox of worker ${id} remains`];
  for (const { name, messages } of [...Object.values(world.queues), ...Object.values(world.deadLetters)]) {
    for (const { body } of messages) yield [6, `the queue ${name} still holds ${body.slice(0, 200)}`];
  }
}
