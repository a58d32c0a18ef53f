import * as z from "zod";
import { present } from "../protocol/collections.ts";
import { type Config, queueConfig } from "../protocol/config.ts";
import { type Address, addressSchema } from "../rules/address.ts";
import type { AddressRef } from "../rules/census.ts";
import { type Control, controlSchema, type QueueRef, type QueueSettings, queueSettings } from "../rules/queue.ts";
import { type Bucket, bucketSchema } from "../rules/rate.ts";
import { joinKey, type Key, splitKey } from "./keys.ts";
import { type Kind, type Span, type Stored, type Table, withPrefix } from "./table.ts";

const queuePk = ({ namespace, queue }: QueueRef) => joinKey("Q", namespace, queue);

export const controlKey = (queue: QueueRef): Key => ({ pk: queuePk(queue), sk: "C" });

export const CONTROL: Kind<Control> = {
  schema: controlSchema,
  listing: ({ namespace, queue }) => ({ list: "Q", order: joinKey(namespace, queue) }),
};

export const addressKey = (address: AddressRef): Key => ({
  pk: queuePk(address),
  sk: joinKey("A", address.activity, address.node ?? ""),
});

export const ADDRESS: Kind<Address> = {
  schema: addressSchema,
  dueAt: (address) => address.checkAt,
  listing: (address) => ({ list: "A", order: address.queue }),
};

export const bucketKey = ({ namespace, queue }: QueueRef): Key => ({ pk: joinKey("R", namespace, queue), sk: "R" });

export const BUCKET: Kind<Bucket> = { schema: bucketSchema };

/** A queue's settings and addresses. They share a partition key, so one query reads them all. */
export interface QueueView extends QueueSettings {
  addresses: Stored<Address>[];
}

const EITHER: Kind<Address | Control> = { schema: z.union([addressSchema, controlSchema]) };
const isAddress = (row: Stored<Address | Control>): row is Stored<Address> => "activity" in row.doc;
const isControl = (doc: Address | Control): doc is Control => !("activity" in doc);

export async function readQueue(table: Table, config: Config, queue: QueueRef): Promise<QueueView> {
  const rows = await table.query(EITHER, queuePk(queue));
  const control = rows.map(({ doc }) => doc).find(isControl);
  const settings = queueSettings(queueConfig(config, queue.namespace, queue.queue), control);
  return { ...settings, addresses: rows.filter(isAddress) };
}

export function addressIn(view: QueueView, { activity, node }: AddressRef): Stored<Address> | undefined {
  return view.addresses.find(({ doc }) => doc.activity === activity && doc.node === node);
}

async function listed<Doc>(table: Table, kind: Kind<Doc>, list: string, span?: Span): Promise<Doc[]> {
  const keys = (await table.list(list, span)).map(({ key }) => key);
  return (await table.getMany(kind, keys)).filter(present).map(({ doc }) => doc);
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
