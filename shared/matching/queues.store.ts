import { inParallel, together } from "../parallel.ts";
import { present } from "../protocol/collections.ts";
import { type Config, queueConfig } from "../protocol/config.ts";
import { meets, type Offer } from "../protocol/offers.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { EXISTS, expr } from "../table/expression.ts";
import { joinKey, type Key, splitKey } from "../table/keys.ts";
import { decode, type ItemType, type Span, type Stored, type Table, withPrefix } from "../table/table.ts";
import type { AddressRef, QueueRef } from "../tasks/address.rules.ts";
import { requirementId } from "../tasks/address.rules.ts";
import { hasOffer } from "../tasks/requirement.rules.ts";
import { type Address, addressSchema } from "./address.rules.ts";
import { type Control, controlSchema, type QueueSettings, queueSettings } from "./queue.rules.ts";
import { type Bucket, bucketSchema } from "./rate.rules.ts";

const queuePk = ({ namespace, queue }: QueueRef) => joinKey("Q", namespace, queue);

export const controlKey = (queue: QueueRef): Key => ({ pk: queuePk(queue), sk: "C" });

export const CONTROL: ItemType<Control> = {
  schema: controlSchema,
  listing: ({ namespace, queue }) => ({ list: "Q", order: joinKey(namespace, queue) }),
};

const requirementKey = (queue: QueueRef, id: string): Key => ({ pk: queuePk(queue), sk: joinKey("R", id) });

/** Addresses with a node or a requirement sort after the queue's own items, so that a reader can leave them out. */
export function addressKey(address: AddressRef): Key {
  const { activity, node } = address;
  const requirement = requirementId(address);
  if (requirement !== undefined) return requirementKey(address, requirement);
  return { pk: queuePk(address), sk: node === undefined ? joinKey("A", activity, "") : joinKey("N", node, activity) };
}

/** One small item has the ids of a queue's open addresses with a requirement. Every view reads it. */
const openListKey = (queue: QueueRef): Key => ({ pk: queuePk(queue), sk: "B" });

export async function addToOpenList(table: Table, queue: QueueRef, id: string): Promise<void> {
  await table.requests.update(openListKey(queue), {
    set: [expr`v = ${FORMAT_VERSION}`],
    add: [expr`ids ${{ SS: [id] }}`],
  });
}

export async function removeFromOpenList(table: Table, queue: QueueRef, id: string): Promise<void> {
  const key = openListKey(queue);
  const left = await table.requests.update(key, { delete: [expr`ids ${{ SS: [id] }}`], when: [EXISTS] });
  if (left && !left.ids) await table.requests.remove(key, [expr`attribute_not_exists(ids)`]);
}

export const ADDRESS: ItemType<Address> = {
  schema: addressSchema,
  dueAt: (address) => address.checkAt,
  outbox: (address) => address.outbox,
  listing: (address) => ({ list: "A", order: address.queue }),
};

export const bucketKey = ({ namespace, queue }: QueueRef): Key => ({ pk: joinKey("R", namespace, queue), sk: "R" });

export const BUCKET: ItemType<Bucket> = { schema: bucketSchema };

/** A queue's settings, with the addresses that have no node or requirement, and those others that were asked for. */
export interface QueueView extends QueueSettings {
  addresses: Stored<Address>[];
  /** The ids of its open addresses that have a requirement. */
  openRequirements: string[];
  /** The item that lists them is left with no id, because a function died before it could remove it. */
  hasEmptyOpenList: boolean;
}

/** Which nodes' addresses to read. An undefined entry adds none. */
export type Nodes = readonly (string | undefined)[] | "all";

/** Beyond this many nodes, one query for all of them is cheaper than one for each. */
const MOST_NODE_QUERIES = 64;

async function readNodeAddresses(table: Table, queue: QueueRef, nodes: Nodes): Promise<Stored<Address>[]> {
  const named = nodes === "all" ? [] : [...new Set(nodes.filter(present))];
  const readAll = nodes === "all" || named.length > MOST_NODE_QUERIES;
  const prefixes = readAll ? [joinKey("N", "")] : named.map((node) => joinKey("N", node, ""));
  const pages = await inParallel(prefixes, (prefix) => table.query(ADDRESS, queuePk(queue), withPrefix(prefix)));
  return pages.flat();
}

const distinct = (addresses: Stored<Address>[]) => [...new Map(addresses.map((one) => [one.key.sk, one])).values()];

/** Those of a queue's addresses with these requirement ids that exist. */
export async function readRequirements(table: Table, queue: QueueRef, ids: readonly string[] | "all") {
  if (ids === "all") return table.query(ADDRESS, queuePk(queue), withPrefix(joinKey("R", "")));
  const keys = [...new Set(ids)].map((id) => requirementKey(queue, id));
  return (await table.getMany(ADDRESS, keys)).filter(present);
}

export async function readQueue(
  table: Table,
  config: Config,
  queue: QueueRef,
  nodes: Nodes = [],
  requirements: readonly string[] | "all" = nodes === "all" ? "all" : [],
): Promise<QueueView> {
  const { pk, sk: controlSk } = controlKey(queue);
  const [items, ofNodes, ofRequirements] = await together(
    table.queryItems(pk, { to: controlSk }),
    readNodeAddresses(table, queue, nodes),
    readRequirements(table, queue, requirements),
  );
  const control = items.find((item) => item.sk?.S === controlSk);
  const openList = items.find((item) => item.sk?.S === openListKey(queue).sk);
  const addresses = items.filter((item) => item !== control && item !== openList).map((item) => decode(ADDRESS, item));
  const declared = queueConfig(config, queue.namespace, queue.queue);
  const settings = queueSettings(declared, control && decode(CONTROL, control).doc);
  const openRequirements = openList?.ids?.SS?.toSorted() ?? [];
  const hasEmptyOpenList = openList !== undefined && openRequirements.length === 0;
  return {
    ...settings,
    addresses: distinct([...ofNodes, ...addresses, ...ofRequirements]),
    openRequirements,
    hasEmptyOpenList,
  };
}

export function withAddresses(view: QueueView, more: readonly Stored<Address>[]): QueueView {
  return { ...view, addresses: distinct([...view.addresses, ...more]) };
}

/** The view with the addresses of some more nodes. */
export async function withNodes(table: Table, view: QueueView, nodes: Nodes): Promise<QueueView> {
  return withAddresses(view, await readNodeAddresses(table, view, nodes));
}

/**
 * Some of a queue's addresses: one, if `activity` is given, and otherwise those that a worker with this node, these labels
 * and these resources could serve.
 */
export interface AddressScope extends QueueRef, Offer {
  activity?: string;
  node?: string;
  requirement?: string;
  /** Every address of the queue. */
  allNodes?: true;
}

/** Reads a queue, and gives the addresses that lie in any of these scopes of it. */
export async function readScopes(table: Table, config: Config, scopes: readonly [AddressScope, ...AddressScope[]]) {
  const all = scopes.some(({ allNodes }) => allNodes);
  const nodes = scopes.map(({ node, requirement }) => (requirement === undefined ? node : undefined));
  const requirements =
    all || scopes.some(hasOffer) ? "all" : scopes.map(({ requirement }) => requirement).filter(present);
  const view = await readQueue(table, config, scopes[0], all ? "all" : nodes, requirements);
  const nameOf = ({ activity, node, requirement }: AddressScope) => JSON.stringify([activity, node, requirement]);
  const named = new Set(scopes.map(nameOf));
  const unnamed = scopes.filter(({ activity }) => activity === undefined);
  // A worker may meet some of the tasks of a rounded address, and not the address.
  const couldServe = (scope: AddressScope, address: Address) =>
    (address.node === undefined || address.node === scope.node) &&
    (meets(scope, address) || address.roundedFor !== undefined);
  const isInScope = (address: Address) =>
    all || named.has(nameOf(scopeOf(address))) || unnamed.some((scope) => couldServe(scope, address));
  return { view, addresses: view.addresses.filter(({ doc }) => isInScope(doc)) };
}

export function scopeOf(address: AddressRef): AddressScope {
  const { namespace, queue, activity, node } = address;
  return { namespace, queue, activity, node, requirement: requirementId(address) };
}

export function addressIn(view: QueueView, address: AddressRef): Stored<Address> | undefined {
  const { sk } = addressKey(address);
  return view.addresses.find(({ key }) => key.sk === sk);
}

async function listed<Doc>(table: Table, type: ItemType<Doc>, list: string, span?: Span): Promise<Doc[]> {
  const keys = (await table.list(list, span)).map(({ key }) => key);
  return (await table.getMany(type, keys)).filter(present).map(({ doc }) => doc);
}

/** Every queue of a namespace that has had a task, a worker or an operator's change. */
export const listControls = (table: Table, namespace: string) =>
  listed(table, CONTROL, "Q", withPrefix(joinKey(namespace, "")));

/** Every namespace that has such a queue. */
export async function listNamespaces(table: Table): Promise<string[]> {
  return [...new Set((await table.list("Q")).map(({ order }) => splitKey(order)[0] ?? ""))];
}

/** Every address of the deployment. */
export const listAddresses = (table: Table) => listed(table, ADDRESS, "A");
