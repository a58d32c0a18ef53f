import { systemClock } from "../../shared/protocol/clock.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { TABLE_LAYOUT } from "../../shared/table/layout.ts";
import type { Json, Service } from "./calls.ts";

const PAGE_ITEMS = 1000;
const PAGE_EVERY_MS = 15 * SECOND;

/** Deletes the expired items of one page of the table, and gives the key that the next page starts after. */
export async function deleteExpired(
  serve: Service,
  TableName: string,
  after?: unknown,
  now = Date.now(),
): Promise<unknown> {
  const table = (action: string, input: Json) =>
    serve({
      service: "dynamodb",
      action,
      caller: "time-to-live",
      input: {
        TableName,
        ExpressionAttributeNames: { "#ttl": TABLE_LAYOUT.timeToLive },
        ExpressionAttributeValues: { ":now": { N: String(Math.floor(now / SECOND)) } },
        ...input,
      },
    });
  const { body } = await table("Scan", {
    FilterExpression: "#ttl < :now",
    ProjectionExpression: `${TABLE_LAYOUT.partitionKey.name}, ${TABLE_LAYOUT.sortKey.name}`,
    Limit: PAGE_ITEMS,
    ExclusiveStartKey: after,
  });
  const { Items = [], LastEvaluatedKey } = body as { Items?: Json[]; LastEvaluatedKey?: Json };
  for (const Key of Items) await table("DeleteItem", { Key, ConditionExpression: "#ttl < :now" });
  return LastEvaluatedKey;
}

/** Stands in for DynamoDB's TTL: walks the table slowly, round and round, until `signal` aborts. */
export async function expireItems(
  serve: Service,
  tableName: string,
  now: () => number,
  signal: AbortSignal,
): Promise<void> {
  let after: unknown;
  while (!signal.aborted) {
    after = await deleteExpired(serve, tableName, after, now());
    await systemClock.sleep(PAGE_EVERY_MS, signal);
  }
}
