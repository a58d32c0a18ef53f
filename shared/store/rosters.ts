// Each kind of worker has two lists: its roster, of all its workers, and its vacancies, of those that have room.
import * as z from "zod";
import { inParallel } from "../parallel.ts";
import { digest } from "../rules/digest.ts";
import { type Kind, kindOf, type Roster, rosterSchema } from "../rules/kinds.ts";
import type { Profile } from "../rules/worker.ts";
import { NOT_IN_FORMAT_1 } from "./format-1.ts";
import { joinKey, type Key } from "./keys.ts";
import { after, type ItemType, type Table, withPrefix } from "./table.ts";

export const rosterKey = (kind: Kind): Key => ({ pk: joinKey("K", kind.id), sk: "K" });

export const ROSTER: ItemType<Roster> = {
  schema: rosterSchema,
  dueAt: ({ checkAt }) => checkAt,
  format1: NOT_IN_FORMAT_1,
};

/** What a worker's profile has beyond its kind. */
const entrySchema = z.object({
  id: z.string(),
  node: z.string().optional(),
  concurrency: z.number(),
  registeredAt: z.number(),
  banks: z.number().optional(),
});
const ENTRY: ItemType<z.output<typeof entrySchema>> = { schema: entrySchema, format1: NOT_IN_FORMAT_1 };

/** The workers of one node stand together, so that a task for that node reads no others. */
const nodePrefix = (node: string | undefined) => joinKey("W", node === undefined ? "" : digest(node), "");

export interface ListPage {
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

  async read(table: Table, kind: Kind, { node, after: last, limit }: ListPage = {}): Promise<Profile[]> {
    const span = withPrefix(node === undefined ? joinKey("W", "") : nodePrefix(node));
    const from = last ? after(this.#keyOf(last).sk) : span.from;
    const entries = await table.query(ENTRY, joinKey(this.#prefix, kind.id), { ...span, from, limit });
    const { namespace, queues, activities } = kind;
    return entries.map(({ doc }) => ({ ...doc, namespace, queues, activities }));
  }

  /** Those of the workers that are not on the list. */
  async missing(table: Table, workers: readonly Profile[]): Promise<Profile[]> {
    const keys = workers.map((worker) => this.#keyOf(worker));
    const entries = await table.getMany(ENTRY, keys);
    return workers.filter((_, index) => !entries[index]);
  }

  async add(table: Table, workers: readonly Profile[]): Promise<void> {
    await inParallel(workers, (worker) => table.put(ENTRY, this.#keyOf(worker), entrySchema.parse(worker)));
  }

  async remove(table: Table, workers: readonly Profile[]): Promise<void> {
    await table.removeAll(workers.map((worker) => this.#keyOf(worker)));
  }

  #keyOf(worker: Profile): Key {
    return { pk: joinKey(this.#prefix, kindOf(worker).id), sk: nodePrefix(worker.node) + worker.id };
  }
}

export const rosterList = new WorkerList("K");

/** A vacancy may be out of date: the worker's own item says whether it has room. */
export const vacancyList = new WorkerList("V");
