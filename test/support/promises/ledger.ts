import { pointerKey } from "../../../shared/matching/backlog.store.ts";
import { controlKey } from "../../../shared/matching/queues.store.ts";
import { queueConfig } from "../../../shared/protocol/config.ts";
import { joinKey, keyId, prefixOf } from "../../../shared/table/keys.ts";
import { keyOf } from "../../../shared/table/requests.ts";
import { addressId, waitingAddressOf } from "../../../shared/tasks/address.rules.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import { taskKey } from "../../../shared/tasks/task.store.ts";
import type { Call, World } from "../world/index.ts";

/** An item of the table, and when it was written. */
export interface Entry<Doc = Record<string, unknown>> {
  item: Record<string, { S?: string; N?: string; BOOL?: boolean; M?: object }>;
  doc: Doc;
  at: number;
  /** It was made by a request that landed after its caller had given up on it. */
  late: boolean;
}

export type Change = { kind: string; before?: Entry; after?: Entry; call?: Call };

export const hasEnded = ({ status }: Task) => ["completed", "failed", "cancelled"].includes(status.state);
/** What an item owes. */
export const owedBy = (doc, type?: string) =>
  (doc.outbox?.effects ?? []).filter((effect) => type === undefined || effect.type === type);
/** Whether a description, or an event, is about a task's address. */
export const isAddressOf = (task: Task, { node, ...fields }) =>
  addressId({ ...fields, node: node ?? undefined }) === addressId({ ...waitingAddressOf(task), roundedFor: undefined });
export const tokensOf = (worker?: Entry) => Object.keys(worker?.item.slots?.M ?? {});

/** The task that a change has assigned to a worker, if it has done that. */
export function startedBy({ kind, before, after }: Change): Task | undefined {
  const status = kind === "T" ? after?.doc.status : undefined;
  return status?.state === "running" && status.token !== before?.doc.status?.token ? after.doc : undefined;
}

export const invocationOf = (world: World, call: Call | undefined) =>
  world.invocations.findLast(({ actor, startedAt }) => actor === call?.actor && startedAt <= call.sentAt);

/** The outcome that was reported under a token to the invocation that made a call. */
export function reportedOutcome(world: World, call: Call | undefined, token: string) {
  const { outcomes = [] } = JSON.parse(invocationOf(world, call)?.event ?? "{}").args ?? {};
  return outcomes.find((entry) => entry.token === token)?.outcome;
}

export const serves = ({ namespace = "default", queues }, task: Task) =>
  namespace === task.namespace && queues.includes(task.queue);

function isMetBy(label: string | number | undefined, condition): boolean {
  const isRange = typeof condition === "object" && !Array.isArray(condition);
  if (isRange) return Number(label) >= (condition.min ?? -Infinity) && Number(label) <= (condition.max ?? Infinity);
  return label !== undefined && [condition].flat().map(String).includes(String(label));
}

/** Whether a worker could run a task if it were doing nothing else. */
export function offers({ activities, node, labels = {}, resources = {} }, { activity, options }: Task): boolean {
  const { requires = {}, needs = {} } = options;
  const hasLabels = Object.entries(requires).every(([name, condition]) => isMetBy(labels[name], condition));
  const hasUnits = Object.entries(needs).every(([name, count]) => resources[name] >= count);
  return (
    activities.includes(activity) && (options.node === undefined || options.node === node) && hasLabels && hasUnits
  );
}

/** A copy of the table that is always current. It shares the product's keys, and none of its decisions. */
export class Ledger {
  readonly listeners: ((change: Change) => void)[] = [];
  /** Tasks that have not ended, or still owe something, by key. */
  readonly unfinished = new Map<string, Entry<Task>>();
  readonly #workerParts = new Map<string, Map<string, Entry["item"] | undefined>>();
  readonly #kinds = new Map<string, Map<string, Entry>>();

  constructor(private readonly world: World) {
    for (const item of world.table.dump()) this.#record(undefined, item, undefined);
    world.table.watchers.add((before, after, call) => this.#record(before, after, call));
  }

  get draining(): boolean {
    return this.all("X").some(({ doc }) => doc.draining);
  }

  get schedules() {
    return this.all("C").map(({ doc }) => doc);
  }

  /** By the first part of their partition key. */
  all(kind: string): Entry[] {
    return [...(this.#kinds.get(kind)?.values() ?? [])];
  }

  get(key: { pk: string; sk: string }): Entry | undefined {
    return this.#kinds.get(prefixOf(key))?.get(keyId(key));
  }

  task(namespace: string, id: string): Task | undefined {
    const doc = this.get(taskKey({ namespace, id }))?.doc;
    return doc?.id === undefined ? undefined : doc;
  }

  /** The task at which a job stands, even if it is still to be created; undefined once the job has ended. */
  currentOf(namespace: string, id: string): Task | undefined {
    const task = this.task(namespace, id);
    if (!task || !hasEnded(task)) return task;
    // A job keeps its key and its turn until it has heard of its cleanup's end.
    if (task.cleanupTask && !task.cleanupTask.hasEnded) return task;
    const next = task.status.continuedAs;
    if (next === undefined) return undefined;
    return this.task(namespace, next) ? this.currentOf(namespace, next) : owedBy(task, "createTask")[0]?.task;
  }

  /** The item of a payload that has one. That of an object stands beside the object's record. */
  payloadItem(ref: string): Entry | undefined {
    const [name, hold] = ref.split(".");
    return this.get(hold === undefined ? { pk: `P#${ref}`, sk: "P" } : { pk: `O#${name}`, sk: `P#${hold}` });
  }

  /** A payload as it travels, wherever it is stored. */
  value(payload?: { json?: string; ref?: string; form?: string }): unknown {
    const stored = payload && JSON.parse(payload.json ?? this.payloadItem(payload.ref).item.json.S);
    return payload?.form ? { $payload: stored } : stored;
  }

  worker(id: string) {
    return this.get({ pk: joinKey("W", id), sk: "W" });
  }

  pointerOf(task: Task) {
    const line = { namespace: task.namespace, queue: "", activity: task.options.group?.key };
    const backlog = task.status.forGroup ? line : waitingAddressOf(task);
    return this.get(pointerKey(backlog, task.status.pointer));
  }

  /** What holds a task's queue back on purpose, and since when its controls are as they are. */
  restraint({ namespace, queue }: Task) {
    const control = this.get(controlKey({ namespace, queue }));
    const rateLimit = control?.doc.rateLimit ?? queueConfig(this.world.config, namespace, queue).rateLimit;
    return { paused: control?.doc.pausedSince !== undefined, rateLimit, since: control?.at ?? 0 };
  }

  /** A worker is shown with the slots of all its banks, as if its own item held them. */
  #record(old, item, call: Call | undefined): void {
    const { pk, sk } = keyOf(item ?? old);
    if (!/^WS?#/.test(pk)) return void this.#enter(old, item, call);
    const key = { pk: pk.replace("WS#", "W#"), sk: "W" };
    const parts = this.#workerParts.get(key.pk) ?? new Map();
    this.#workerParts.set(key.pk, parts.set(sk, item));
    const slots = Object.assign({}, ...[...parts.values()].map((part) => part?.slots?.M));
    const [before, own] = [this.get(key)?.item, parts.get("W")];
    if (before || own) this.#enter(before, own && { ...own, slots: { M: slots } }, call);
  }

  #enter(old, item, call: Call | undefined): void {
    const key = keyOf(item ?? old);
    const [kind, id] = [prefixOf(key), keyId(key)];
    const entries = this.#kinds.get(kind) ?? new Map<string, Entry>();
    this.#kinds.set(kind, entries);
    const before = entries.get(id);
    const doc = item?.doc?.S === before?.item.doc?.S ? (before?.doc ?? {}) : JSON.parse(item?.doc?.S ?? "{}");
    const after = item && { item, doc, at: this.world.now, late: !before && call?.fault?.lateMs !== undefined };
    if (after) entries.set(id, after);
    else entries.delete(id);
    if (kind === "T" && after?.doc.status && (!hasEnded(doc) || doc.outbox)) this.unfinished.set(id, after);
    else if (kind === "T") this.unfinished.delete(id);
    // What happens to a task once it has been erased is no part of its life, and is told apart.
    const told = (after ?? before).doc.erasedUntil ? "erased" : kind;
    const isCreatedAnew = told === "T" && before?.doc.erasedUntil;
    if (isCreatedAnew) for (const listen of this.listeners) listen({ kind: "erased", before, call });
    for (const listen of this.listeners)
      listen({ kind: told, before: isCreatedAnew ? undefined : before, after, call });
  }
}
