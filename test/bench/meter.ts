import { type Item, itemBytes } from "../../infra/local/dynamodb-limits.ts";
import { messageBytes } from "../../infra/local/sqs-limits.ts";
import { TABLE_LAYOUT } from "../../shared/table/layout.ts";
import { WIRING } from "../../shared/wiring.ts";
import type { Call, World } from "../support/world/index.ts";
import type { Billed } from "./prices.ts";

export interface Usage extends Billed {
  /** To DynamoDB and SQS; a batch is one. */
  requests: number;
  conditionalWrites: number;
  lostWrites: number;
}

/** The label of a call has these parts, with spaces between them, as in `census UpdateItem W`. */
function partsOf(label: string) {
  const [who, action, ...subject] = label.split(" ");
  return { who, action, subject: subject.join(" ") };
}

/** Usage by label, with its total. */
export class Ledger extends Map<string, Partial<Usage>> {
  add(label: string, usage: Partial<Usage>): void {
    this.set(label, plus(this.get(label) ?? {}, usage));
  }

  /** The same usage, summed by one part of the labels. */
  by(part: keyof ReturnType<typeof partsOf>): Ledger {
    const sums = new Ledger();
    for (const [label, usage] of this) sums.add(partsOf(label)[part], usage);
    return sums;
  }

  /** The usage of one function or caller. */
  of(who: string): Ledger {
    return new Ledger([...this].filter(([label]) => partsOf(label).who === who));
  }

  minus(other: Ledger): Ledger {
    const difference = new Ledger();
    for (const [label, usage] of this) difference.add(label, usage);
    for (const [label, usage] of other) {
      difference.add(label, Object.fromEntries(Object.entries(usage).map(([what, amount]) => [what, -amount])));
    }
    return difference;
  }

  get total(): Usage {
    const none = { requests: 0, writeUnits: 0, readUnits: 0, sqsRequests: 0, conditionalWrites: 0, lostWrites: 0 };
    return [...this.values()].reduce(plus, none) as Usage;
  }
}

function plus(sum: Partial<Usage>, more: Partial<Usage>): Partial<Usage> {
  for (const [what, amount] of Object.entries(more)) sum[what] = (sum[what] ?? 0) + amount;
  return sum;
}

const units = (bytes: number, unitBytes: number) => Math.max(1, Math.ceil(bytes / unitBytes));
const size = (item?: Item) => (item ? itemBytes(item) : 0);
const idOf = ({ pk, sk }: Item) => `${pk.S}\n${sk.S}`;

const kindOf = ({ pk }: Item) => pk.S.split("#")[0];

/** The index keys that a change writes to: one to enter or leave an index, and two to move in it. */
export function indexWrites(before?: Item, after?: Item): string[] {
  return Object.entries(TABLE_LAYOUT.indexes).flatMap(([index, { partitionKey, sortKey }]) => {
    const [old, now] = [before, after].map((item) => {
      const [key, sort] = [item?.[partitionKey.name], item?.[sortKey.name]];
      return key && sort ? { key: `${index} index: ${key.S}`, sort: sort.S ?? sort.N } : undefined;
    });
    if (old?.key === now?.key && old?.sort === now?.sort) return [];
    return [old, now].flatMap((entry) => entry?.key ?? []);
  });
}

/** Bills everything that a world does from now on, by AWS's rules. */
export class Meter {
  /** Units by partition key, of the table and of its indexes. */
  readonly keys = new Ledger();
  readonly #table = new Ledger();
  readonly #items = new Map<string, Item>();
  readonly #from: { calls: number; invocations: number; lines: number };
  #running = true;

  constructor(private readonly world: World) {
    const { table, calls, invocations, output } = world;
    this.#from = { calls: calls.length, invocations: invocations.length, lines: output.lines.length };
    for (const item of table.dump()) this.#items.set(idOf(item), item);
    table.watchers.add((before, after) => {
      if (after) this.#items.set(idOf(after), after);
      else if (before) this.#items.delete(idOf(before));
    });
    // A read or a failed write is billed on the item as it stands at that instant, which only the table's side knows.
    const serve = table.serve.bind(table);
    table.serve = (call) => (this.#running ? this.#serve(call, serve) : serve(call));
  }

  /** Ends the metering, and gives the usage by kind of call. */
  stop(): Ledger {
    this.#running = false;
    const ledger = new Ledger(this.#table);
    const { calls, invocations, output, now } = this.world;
    for (const call of calls.slice(this.#from.calls)) {
      if (call.service === "events") ledger.add(`${call.role} PutEvents bus`, { events: call.request.Entries.length });
      if (call.service !== "sqs") continue;
      const queue = call.subject.replace(/^taskberth[-_]|(?<=inbox)_.*/g, "");
      ledger.add(`${call.role} ${call.operation} ${queue}`, { requests: 1, sqsRequests: sqsRequests(call) });
    }
    for (const { function: id, event, startedAt, endedAt = now } of invocations.slice(this.#from.invocations)) {
      const { op, Records } = JSON.parse(event);
      const gbSeconds = (Math.max(1, endedAt - startedAt) / 1000) * (WIRING[id].memoryMb / 1024);
      // Lambda's own three lines about each invocation.
      const logBytes = 300;
      ledger.add(`${id} Lambda ${op ?? (Records ? "messages" : "tick")}`, { invocations: 1, gbSeconds, logBytes });
      if (Records) ledger.add(`${id} EventSource ${WIRING[id].consumes}`, { requests: 2, sqsRequests: 2 });
    }
    for (const { actor, text } of output.lines.slice(this.#from.lines)) {
      ledger.add(`${actor.role} Logs logs and metrics`, { logBytes: Buffer.byteLength(text) + 26 });
    }
    return ledger;
  }

  #serve(call: Call, serve: World["table"]["serve"]) {
    const { operation, request, role } = call;
    if (operation === "Query") {
      const reply = serve(Object.create(call, { request: { value: { ...request, ReturnConsumedCapacity: "TOTAL" } } }));
      const readUnits = JSON.parse(reply.body).ConsumedCapacity.CapacityUnits || (request.ConsistentRead ? 1 : 0.5);
      const pk = request.ExpressionAttributeValues[/= *(:\w+)/.exec(request.KeyConditionExpression)[1]];
      const index = request.IndexName ? `${request.IndexName} index: ` : "";
      this.keys.add(index + pk.S, { readUnits });
      this.#table.add(`${role} Query ${index}${kindOf({ pk })}`, { requests: 1, readUnits });
      return reply;
    }

    const batch = Object.values(request.RequestItems ?? {})[0];
    const entries = batch?.Keys?.map((Key) => ({ Key })) ?? batch?.map((one) => one.PutRequest ?? one.DeleteRequest);
    const targets = (entries ?? [request]).map(({ Key, Item }) => {
      const key = Key ?? Item;
      return { key, offered: Item, before: this.#items.get(idOf(key)) };
    });
    const label = `${role} ${operation} ${kindOf(targets[0].key)}`;
    this.#table.add(label, { requests: 1, conditionalWrites: request.ConditionExpression ? 1 : 0 });
    try {
      return serve(call);
    } catch (refusal) {
      if (refusal.code === "ConditionalCheckFailedException") this.#table.add(label, { lostWrites: 1 });
      throw refusal;
    } finally {
      for (const { key, offered, before } of targets) {
        const after = this.#items.get(idOf(key));
        const usage = operation.includes("Get")
          ? { readUnits: units(size(before), 4096) * ((batch ?? request).ConsistentRead ? 1 : 0.5) }
          : { writeUnits: units(Math.max(size(before), size(after), size(offered)), 1024) };
        const indexed = indexWrites(before, after);
        this.keys.add(key.pk.S, usage);
        for (const indexKey of indexed) this.keys.add(indexKey, { writeUnits: 1 });
        this.#table.add(label, usage);
        this.#table.add(label, { writeUnits: indexed.length });
      }
    }
  }
}

function sqsRequests({ operation, request, response }: Call): number {
  const received = (response?.Messages ?? []).map(({ Body }) => ({ MessageBody: Body }));
  const messages = operation.startsWith("Send") ? (request.Entries ?? [request]) : received;
  return units(
    messages.reduce((sum, message) => sum + messageBytes(message), 0),
    64 * 1024,
  );
}
