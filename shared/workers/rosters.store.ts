// Each kind of worker has two lists: its roster, of all its workers, and its vacancies, of those that have room. A kind
// with resources has a further list of vacancies for each, of the workers that have room and a free unit of it.
import type * as z from "zod";
import { inParallel } from "../parallel.ts";
import type { Offer } from "../protocol/offers.ts";
import { digest } from "../table/digest.rules.ts";
import { joinKey, type Key } from "../table/keys.ts";
import { after, type ItemType, type Table, withPrefix } from "../table/table.ts";
import { offerOf } from "../tasks/requirement.rules.ts";
import { type KindRef, kindOf } from "./kinds.rules.ts";
import { type Profile, profileSchema } from "./worker.rules.ts";

/** What a worker's profile has beyond its kind. */
const entrySchema = profileSchema.omit({ namespace: true, activities: true, labels: true, resources: true });
const ENTRY: ItemType<z.output<typeof entrySchema>> = { schema: entrySchema };

/** The workers of one node stand together, so that a task for that node reads no others. */
const nodePrefix = (node: string | undefined) => joinKey("W", node === undefined ? "" : digest(node), "");

/** A worker, as a member of one of its pools. */
export interface Member {
  worker: Profile;
  queue: string;
  /** It is in the list of this resource, and not in the kind's main one. */
  resource?: string;
}

export const inEveryPool = (workers: readonly Profile[]): Member[] =>
  workers.flatMap((worker) => worker.queues.map((queue) => ({ worker, queue })));

export const inPool = (workers: readonly Profile[], { queue }: { queue: string }): Member[] =>
  workers.map((worker) => ({ worker, queue }));

/** Names the lists of vacancies that a worker or a kind has in a pool. The main one has no resource. */
export const listsOf = ({ resources = {} }: Offer): (string | undefined)[] => [undefined, ...Object.keys(resources)];

export const inEveryList = (members: readonly Member[]): Member[] =>
  members.flatMap((member) => listsOf(member.worker).map((resource) => ({ ...member, resource })));

export interface ListPage {
  resource?: string;
  /** Only the workers of this node. */
  node?: string;
  /** Begin after this worker. */
  after?: Profile;
  limit?: number;
}

class WorkerList {
  readonly #prefix: string;

  constructor(prefix: string) {
    this.#prefix = prefix;
  }

  async read(table: Table, kind: KindRef, { resource, node, after: last, limit }: ListPage = {}): Promise<Profile[]> {
    const span = withPrefix(node === undefined ? joinKey("W", "") : nodePrefix(node));
    const from = last ? after(nodePrefix(last.node) + last.id) : span.from;
    const entries = await table.query(ENTRY, this.#pk(kind, resource), { ...span, from, limit });
    return entries.map(({ doc }) => ({
      ...doc,
      namespace: kind.namespace,
      activities: kind.activities,
      ...offerOf(kind),
    }));
  }

  /** Those of the members that are not on their lists. */
  async missing(table: Table, members: readonly Member[]): Promise<Member[]> {
    const keys = members.map((member) => this.#keyOf(member));
    const entries = await table.getMany(ENTRY, keys);
    return members.filter((_, index) => !entries[index]);
  }

  async add(table: Table, members: readonly Member[]): Promise<void> {
    await inParallel(members, (member) => table.put(ENTRY, this.#keyOf(member), entrySchema.parse(member.worker)));
  }

  async remove(table: Table, members: readonly Member[]): Promise<void> {
    await table.removeAll(members.map((member) => this.#keyOf(member)));
  }

  #pk({ id }: KindRef, resource: string | undefined): string {
    return resource === undefined ? joinKey(this.#prefix, id) : joinKey(`${this.#prefix}R`, id, resource);
  }

  #keyOf({ worker, queue, resource }: Member): Key {
    return { pk: this.#pk(kindOf(worker, queue), resource), sk: nodePrefix(worker.node) + worker.id };
  }
}

export const rosterList = new WorkerList("K");

/** A vacancy may be out of date: the worker's own item says whether it has room. */
export const vacancyList = new WorkerList("V");
