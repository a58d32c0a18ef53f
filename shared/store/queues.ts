import { inParallel, together } from "../parallel.ts";
import { present } from "../protocol/collections.ts";
import { type Config, queueConfig } from "../protocol/config.ts";
import { type Address, addressSchema, merge } from "../rules/address.ts";
import type { AddressRef } from "../rules/census.ts";
import { type Control, controlSchema, type QueueRef, type QueueSettings, queueSettings } from "../rules/queue.ts";
import { type Bucket, bucketSchema } from "../rules/rate.ts";
import { ADDRESS_FORMAT_1 } from "./format-1.ts";
import { joinKey, type Key, splitKey } from "./keys.ts";
import { decode, type ItemType, type Span, type Stored, type Table, withPrefix } from "./table.ts";

const queuePk = ({ namespace, queue }: QueueRef) => joinKey("Q", namespace, queue);

export const controlKey = (queue: QueueRef): Key => ({ pk: queuePk(queue), sk: "C" });

export const CONTROL: ItemType<Control> = {
  schema: controlSchema,
  listing: ({ namespace, queue }) => ({ list: "Q", order: joinKey(namespace, queue) }),
};

/** Addresses for a node sort after the queue's own items, by node, so that a reader can leave other nodes' out. */
export const addressKey = ({ activity, node, ...queue }: AddressRef): Key => ({
  pk: queuePk(queue),
  sk: node === undefined ? joinKey("A", activity, "") : joinKey("N", node, activity),
});

export const ADDRESS: ItemType<Address> = {
  schema: addressSchema,
  dueAt: (address) => address.checkAt,
  outbox: (address) => address.outbox,
  format1: ADDRESS_FORMAT_1,
  listing: (address) => ({ list: "A", order: address.queue }),
};

export const bucketKey = ({ namespace, queue }: QueueRef): Key => ({ pk: joinKey("R", namespace, queue), sk: "R" });

export const BUCKET: ItemType<Bucket> = { schema: bucketSchema };

/** A queue's settings, with the addresses that name no node and those of the nodes that were asked for. */
export interface QueueView extends QueueSettings {
  addresses: Stored<Address>[];
}

/** Which nodes' addresses to read. An undefined entry adds none. */
export type Nodes = readonly (string | undefined)[] | "all";

/** Beyond this many nodes, one query for all of them is cheaper than one for each. */
const MOST_NODE_QUERIES = 64;

/** Format 1 kept a node's addresses among the others. Whoever finds one there moves it. */
async function moveIfMisplaced(table: Table, stored: Stored<Address>): Promise<Stored<Address>> {
  const key = addressKey(stored.doc);
  if (key.sk === stored.key.sk) return stored;
  const moved = await table.change(ADDRESS, key, (current) => merge(current, stored.doc, table.now()));
  await table.remove(stored);
  return moved.stored ?? stored;
}

async function readNodeAddresses(table: Table, queue: QueueRef, nodes: Nodes): Promise<Stored<Address>[]> {
  const named = nodes === "all" ? [] : [...new Set(nodes.filter(present))];
  const readAll = nodes === "all" || named.length > MOST_NODE_QUERIES;
  const prefixes = readAll ? [joinKey("N", "")] : named.map((node) => joinKey("N", node, ""));
  const pages = await inParallel(prefixes, (prefix) => table.query(ADDRESS, queuePk(queue), withPrefix(prefix)));
  return pages.flat();
}

const distinct = (addresses: Stored<Address>[]) => [...new Map(addresses.map((one) => [one.key.sk, one])).values()];

export async function readQueue(table: Table, config: Config, queue: QueueRef, nodes: Nodes = []): Promise<QueueView> {
  const { pk, sk: controlSk } = controlKey(queue);
  const [items, ofNodes] = await together(
    table.queryItems(pk, { to: controlSk }),
    readNodeAddresses(table, queue, nodes),
  );
  const control = items.find((item) => item.sk?.S === controlSk);
  const addresses = await inParallel(
    items.filter((item) => item !== control),
    (item) => moveIfMisplaced(table, decode(ADDRESS, item)),
  );
  const declared = queueConfig(config, queue.namespace, queue.queue);
  const settings = queueSettings(declared, control && decode(CONTROL, control).doc);
  return { ...settings, addresses: distinct([...ofNodes, ...addresses]) };
}

/** The view with the addresses of some more nodes. */
export async function withNodes(table: Table, view: QueueView, nodes: Nodes): Promise<QueueView> {
  const ofNodes = await readNodeAddresses(table, view, nodes);
  return { ...view, addresses: distinct([...view.addresses, ...ofNodes]) };
}

/** Some of a queue's addresses: one, if `activity` is given, and otherwise those that a worker of `node` could serve. */
export interface AddressScope extends QueueRef {
  activity?: string;
  node?: string;
  /** Every address of the queue. */
  allNodes?: true;
}

/** Reads a queue, and gives the addresses that lie in any of these scopes of it. */
export async function readScopes(table: Table, config: Config, scopes: readonly [AddressScope, ...AddressScope[]]) {
  const all = scopes.some(({ allNodes }) => allNodes);
  const view = await readQueue(table, config, scopes[0], all ? "all" : scopes.map(({ node }) => node));
  const named = new Set(scopes.map(({ activity, node }) => JSON.stringify([activity, node])));
  const unnamed = scopes.filter(({ activity }) => activity === undefined);
  const isInScope = ({ activity, node }: Address) =>
    all ||
    named.has(JSON.stringify([activity, node])) ||
    unnamed.some((scope) => node === undefined || node === scope.node);
  return { view, addresses: view.addresses.filter(({ doc }) => isInScope(doc)) };
}

export const scopeOf = ({ namespace, queue, activity, node }: AddressRef): AddressScope => ({
  namespace,
  queue,
  activity,
  node,
});

export function addressIn(view: QueueView, { activity, node }: AddressRef): Stored<Address> | undefined {
  return view.addresses.find(({ doc }) => doc.activity === activity && doc.node === node);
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
