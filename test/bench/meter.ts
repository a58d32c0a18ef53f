import { messageBytes } from "../../infra/local/sqs-limits.ts";
import { WIRING } from "../../shared/wiring.ts";
import type { Call, World } from "../support/world/index.ts";
import { keysOf, serveAndCharge, unitsIn } from "../support/world/units.ts";
import type { Billed } from "./prices.ts";

export interface Usage extends Billed {
  /** To DynamoDB and SQS; a batch is one. */
  requests: number;
  conditionalWrites: number;
  lostWrites: number;
}

/** S3 does not charge for a delete. */
const S3_USAGE = { PutObject: { objectPuts: 1 }, GetObject: { objectGets: 1 }, DeleteObject: {} };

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

/** Bills everything that a world does from now on, by AWS's rules. */
export class Meter {
  /** Units by partition key, of the table and of its indexes. */
  readonly keys = new Ledger();
  readonly #table = new Ledger();
  readonly #from: { calls: number; invocations: number; lines: number };
  #running = true;

  constructor(private readonly world: World) {
    const { table, calls, invocations, output } = world;
    this.#from = { calls: calls.length, invocations: invocations.length, lines: output.lines.length };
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
      if (call.service === "s3") ledger.add(`${call.role} ${call.operation} bucket`, S3_USAGE[call.operation]);
      if (call.service !== "sqs") continue;
      const queue = call.subject.replace(/^taskberth[-_]|(?<=inbox|reply)_.*/g, "");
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
    const label = `${role} ${operation} ${keysOf(request)[0].split("#")[0]}`;
    this.#table.add(label, { requests: 1, conditionalWrites: request.ConditionExpression ? 1 : 0 });
    try {
      return serveAndCharge(this.world.table, call, serve, (key, units) => {
        this.keys.add(key, units);
        this.#table.add(label, units);
      });
    } catch (refusal) {
      if (refusal.code === "ConditionalCheckFailedException") this.#table.add(label, { lostWrites: 1 });
      throw refusal;
    }
  }
}

function sqsRequests({ operation, request, response }: Call): number {
  const received = (response?.Messages ?? []).map(({ Body }) => ({ MessageBody: Body }));
  const messages = operation.startsWith("Send") ? (request.Entries ?? [request]) : received;
  return unitsIn(
    messages.reduce((sum, message) => sum + messageBytes(message), 0),
    64 * 1024,
  );
}
