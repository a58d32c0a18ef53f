import { type Call, Refusal, type Reply } from "./call.ts";
import type { Dice } from "./dice.ts";
import type { Timeline } from "./timeline.ts";

export interface BusEvent {
  at: number;
  source: string;
  type: string;
  detail: Record<string, unknown>;
}

const MAX_BYTES = 256 * 1024;

/** EventBridge's `PutEvents`. As on AWS, what is put on a bus that does not exist is accepted and lost. */
export class Bus {
  readonly events: BusEvent[] = [];

  constructor(
    readonly name: string,
    private readonly timeline: Timeline,
    private readonly dice: Dice,
  ) {}

  serve(call: Call): Reply {
    if (call.operation !== "PutEvents") throw new Error(`The test world's EventBridge has no ${call.operation}.`);
    const { Entries: entries = [] } = call.request;
    const bytes = entries.reduce((sum, entry) => sum + Buffer.byteLength(entry.Detail ?? ""), 0);
    if (entries.length < 1 || entries.length > 10 || bytes > MAX_BYTES) {
      throw new Refusal("ValidationException", "PutEvents takes 1 to 10 entries, of 256 KiB in all.");
    }
    const results = entries.map(({ EventBusName, Source: source, DetailType: type, Detail }) => {
      if (call.fault === "partial" && this.dice.chance(0.5)) {
        return { ErrorCode: "InternalFailure", ErrorMessage: "The entry failed." };
      }
      const event = { at: this.timeline.now, source, type, detail: JSON.parse(Detail) };
      if (EventBusName === this.name) this.events.push(event);
      return { EventId: `event-${this.events.length}` };
    });
    const failed = results.filter((result) => result.ErrorCode).length;
    return { status: 200, body: JSON.stringify({ FailedEntryCount: failed, Entries: results }) };
  }
}
