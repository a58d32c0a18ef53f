import { randomUUID } from "node:crypto";
import { parseJson, refusal, type Service } from "./calls.ts";

export interface BusEntry {
  Source: string;
  DetailType: string;
  /** JSON text. */
  Detail: string;
  EventBusName?: string;
  /** Seconds since 1970. */
  Time?: number;
}

export interface Bus {
  serve: Service;
  /** The latest entries, oldest first. */
  readonly entries: BusEntry[];
  /** While set, whole requests fail, or each entry does inside an answer of status 200. */
  failing?: "requests" | "entries";
}

const KEPT_ENTRIES = 1000;
const BATCH_ENTRIES = 10;
const BATCH_BYTES = 256 * 1024;

/** Stands in for EventBridge's PutEvents. It has no rules: entries are only kept. */
export function createBus(onEntry?: (entry: BusEntry) => void): Bus {
  function put(entry: BusEntry) {
    if (bus.failing) return { ErrorCode: "InternalFailure", ErrorMessage: "The bus is set to fail." };
    if (!entry.Source || !entry.DetailType || !entry.Detail) {
      return { ErrorCode: "InvalidArgument", ErrorMessage: "An entry needs Source, DetailType and Detail." };
    }
    if (!entry.Detail.trimStart().startsWith("{") || !parseJson(entry.Detail)) {
      return { ErrorCode: "MalformedDetail", ErrorMessage: "Detail must be a JSON object." };
    }
    if (bus.entries.push(entry) > KEPT_ENTRIES) bus.entries.shift();
    onEntry?.(entry);
    return { EventId: randomUUID() };
  }

  const bus: Bus = {
    entries: [],
    async serve({ action, input }) {
      if (action !== "PutEvents") return refusal("UnknownOperationException", "The local bus serves only PutEvents.");
      if (bus.failing === "requests") return refusal("InternalException", "The bus is set to fail.", 500);
      const entries = Array.isArray(input.Entries) ? (input.Entries as BusEntry[]) : [];
      if (entries.length === 0 || entries.length > BATCH_ENTRIES) {
        return refusal("ValidationException", `PutEvents takes 1 to ${BATCH_ENTRIES} entries.`);
      }
      if (
        Buffer.byteLength(entries.map((entry) => entry.Source + entry.DetailType + entry.Detail).join("")) > BATCH_BYTES
      ) {
        return refusal("ValidationException", `The entries must total at most ${BATCH_BYTES} bytes.`);
      }
      const Entries = entries.map(put);
      return { status: 200, body: { Entries, FailedEntryCount: Entries.filter((entry) => entry.ErrorCode).length } };
    },
  };
  return bus;
}
