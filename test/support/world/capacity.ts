import { SECOND } from "../../../shared/protocol/limits.ts";
import { type Call, Refusal, type Reply } from "./call.ts";
import type { Conditions } from "./conditions.ts";
import type { Table } from "./table.ts";
import type { Timeline } from "./timeline.ts";
import { isIndexKey, isWrite, keysOf, serveAndCharge, type Units } from "./units.ts";

/** Units a second, for the whole table and for each partition key. What is left out has no limit. */
export type Limits = Partial<Record<"table" | "key", Partial<Units>>>;

/** Those of a new on-demand table. */
export const DYNAMODB_LIMITS = {
  table: { writeUnits: 4000, readUnits: 12_000 },
  key: { writeUnits: 1000, readUnits: 3000 },
} satisfies Limits;

const TABLE = "the table";

/**
 * DynamoDB's throttling. The table and each key have a bucket that holds a second's units. A call is served while its
 * buckets are not empty, and may overdraw them. An index key that is overdrawn holds up every write.
 */
export class Capacity {
  /** How many calls were throttled, by the key or table that had no units for them. */
  readonly throttled = new Map<string, number>();
  /** When each bucket will be full again. */
  readonly #fullAt = { readUnits: new Map<string, number>(), writeUnits: new Map<string, number>() };
  #hottestIndexKey = "";

  constructor(
    private readonly table: Table,
    private readonly timeline: Timeline,
    private readonly conditions: Conditions,
  ) {}

  serve(call: Call): Reply {
    const limits = this.conditions.limits();
    if (!limits) return this.table.serve(call);

    const buckets = [TABLE, ...keysOf(call.request), ...(isWrite(call) ? [this.#hottestIndexKey] : [])];
    const fullAt = this.#fullAt[isWrite(call) ? "writeUnits" : "readUnits"];
    const empty = buckets.find((bucket) => fullAt.get(bucket) >= this.timeline.now + SECOND);
    if (empty !== undefined) {
      this.throttled.set(empty, (this.throttled.get(empty) ?? 0) + 1);
      throw new Refusal("ThrottlingException", "Throughput exceeds the current capacity of your table or index.");
    }
    const serve = (served: Call) => this.table.serve(served);
    return serveAndCharge(this.table, call, serve, (key, units) => this.#charge(limits, key, units));
  }

  #charge(limits: Limits, key: string, units: Partial<Units>): void {
    this.#take(key, units, limits.key);
    // An index has capacity of its own.
    if (!isIndexKey(key)) this.#take(TABLE, units, limits.table);
    else if (this.#fullAt.writeUnits.get(key) > (this.#fullAt.writeUnits.get(this.#hottestIndexKey) ?? 0)) {
      this.#hottestIndexKey = key;
    }
  }

  #take(bucket: string, units: Partial<Units>, perSecond: Partial<Units> = {}): void {
    for (const [what, count] of Object.entries(units)) {
      if (!perSecond[what]) continue;
      const from = Math.max(this.timeline.now, this.#fullAt[what].get(bucket) ?? 0);
      this.#fullAt[what].set(bucket, from + (count * SECOND) / perSecond[what]);
    }
  }
}
