// What each call to DynamoDB uses of a table's capacity, by AWS's rules.
import { type Item, itemBytes } from "../../../infra/local/dynamodb-limits.ts";
import { TABLE_LAYOUT } from "../../../shared/table/layout.ts";
import type { Call, Reply } from "./call.ts";
import type { Table } from "./table.ts";

export interface Units {
  readUnits: number;
  writeUnits: number;
}

export const unitsIn = (bytes: number, unitBytes: number) => Math.max(1, Math.ceil(bytes / unitBytes));
const size = (item?: Item) => (item ? itemBytes(item) : 0);

export const isIndexKey = (key: string) => /^\w+ index: /.test(key);
export const isWrite = ({ operation }: Call) => !/Get|Query/.test(operation);

const batchOf = (request) => Object.values(request.RequestItems ?? {})[0];

function entriesOf(request): { Key?: Item; Item?: Item }[] {
  const batch = batchOf(request);
  const entries = batch?.Keys?.map((Key) => ({ Key })) ?? batch?.map((one) => one.PutRequest ?? one.DeleteRequest);
  return entries ?? [request];
}

/** The partition keys that a request names. One of an index begins with the index's name, as in `list index: `. */
export function keysOf(request): string[] {
  if (!request.KeyConditionExpression) return entriesOf(request).map(({ Key, Item }) => (Key ?? Item).pk.S);
  const pk = request.ExpressionAttributeValues[/= *(:\w+)/.exec(request.KeyConditionExpression)[1]];
  return [request.IndexName ? `${request.IndexName} index: ${pk.S}` : pk.S];
}

/** The index keys that a change writes to: one to enter or leave an index, and two to move in it. */
function indexWrites(before?: Item, after?: Item): string[] {
  return Object.entries(TABLE_LAYOUT.indexes).flatMap(([index, { partitionKey, sortKey }]) => {
    const [old, now] = [before, after].map((item) => {
      const [key, sort] = [item?.[partitionKey.name], item?.[sortKey.name]];
      return key && sort ? { key: `${index} index: ${key.S}`, sort: sort.S ?? sort.N } : undefined;
    });
    if (old?.key === now?.key && old?.sort === now?.sort) return [];
    return [old, now].flatMap((entry) => entry?.key ?? []);
  });
}

/** Has `serve` answer a call, and tells `charge` what that took of each partition key, even where it was refused. */
export function serveAndCharge(
  table: Table,
  call: Call,
  serve: (call: Call) => Reply,
  charge: (key: string, units: Partial<Units>) => void,
): Reply {
  const { operation, request } = call;
  if (operation === "Query") {
    const reply = serve(Object.create(call, { request: { value: { ...request, ReturnConsumedCapacity: "TOTAL" } } }));
    const used = JSON.parse(reply.body).ConsumedCapacity?.CapacityUnits;
    charge(keysOf(request)[0], { readUnits: used || (request.ConsistentRead ? 1 : 0.5) });
    return reply;
  }

  // A read or a failed write is billed on the item as it stands at that instant.
  const targets = entriesOf(request).map(({ Key, Item }) => ({ key: Key ?? Item, offered: Item }));
  const befores = targets.map(({ key }) => table.item(key));
  try {
    return serve(call);
  } finally {
    for (const [index, { key, offered }] of targets.entries()) {
      const before = befores[index];
      if (isWrite(call)) {
        const after = table.item(key);
        charge(key.pk.S, { writeUnits: unitsIn(Math.max(size(before), size(after), size(offered)), 1024) });
        for (const indexKey of indexWrites(before, after)) charge(indexKey, { writeUnits: 1 });
      } else {
        const share = (batchOf(request) ?? request).ConsistentRead ? 1 : 0.5;
        charge(key.pk.S, { readUnits: unitsIn(size(before), 4096) * share });
      }
    }
  }
}
