import { setImmediate, setTimeout } from "node:timers/promises";
import { TABLE_LAYOUT } from "../../shared/table/layout.ts";
import { demand, type Json, type Reply, refusal, type Service } from "./calls.ts";
import { type Callback, dynalitePart, openStore, type Store } from "./dynalite-store.ts";
import { expressionViolation } from "./dynamodb-limits.ts";

export interface Emulator {
  serve: Service;
  close(): Promise<void>;
}

interface Operation {
  rules: { types: object; custom: unknown };
  run(store: Store, input: Json, done: Callback<Json>): void;
}

interface Checks {
  checkTypes(input: Json, types: object): Json;
  checkValidations(input: Json, types: object, custom: unknown, store: Store): void;
}

const ITEM_ACTIONS = ["GetItem", "PutItem", "UpdateItem", "DeleteItem", "BatchGetItem", "BatchWriteItem"];
const ACTIONS = [...ITEM_ACTIONS, "Query", "Scan", "CreateTable", "DescribeTable", "ListTables"];

/** DynamoDB on dynalite, without its HTTP server, holding one table of Taskberth's layout. In memory without `path`. */
export async function openDynamoDb(tableName: string, path?: string): Promise<Emulator> {
  const store = await openStore(tableName, path);
  const checks = dynalitePart<Checks>("validations");
  const operations = new Map(ACTIONS.map((action) => [action, loadOperation(action)]));

  const answer: Service = async ({ action, input }) => {
    // Reads are synchronous, and a caller that made many in a row would starve the sockets.
    await setImmediate();
    const operation = operations.get(action);
    if (!operation) return refusal("UnknownOperationException", `The local table does not serve ${action}.`);
    const violation = expressionViolation(input);
    if (violation) return refusal("ValidationException", violation);
    const reply = await new Promise<Reply>((resolve, reject) => {
      const checked = checks.checkTypes({ ...input }, operation.rules.types);
      checks.checkValidations(checked, operation.rules.types, operation.rules.custom, store);
      operation.run(store, checked, (error, body = {}) => (error ? reject(error) : resolve({ status: 200, body })));
    }).catch((error: { statusCode?: number; body?: Json }) => {
      if (!error.statusCode || !error.body) throw error;
      return { status: error.statusCode, body: error.body };
    });
    await store.saved();
    return reply;
  };

  const underWay = new Set<Promise<Reply>>();
  const serve: Service = (call) => {
    const reply = answer(call).finally(() => underWay.delete(reply));
    underWay.add(reply);
    return reply;
  };
  const close = async () => {
    await Promise.allSettled(underWay);
    await store.db.close();
  };
  await ensureTable(serve, store, tableName).catch(async (error) => {
    await close();
    throw error;
  });
  return { serve, close };
}

function loadOperation(action: string): Operation {
  const file = action.replace(/^./, (first) => first.toLowerCase());
  return { rules: dynalitePart(`validations/${file}`), run: dynalitePart(`actions/${file}`) };
}

async function ensureTable(serve: Service, store: Store, TableName: string): Promise<void> {
  const key = `table~${TableName}`;
  const active = () => (store.db.getSync(key) as Json | undefined)?.TableStatus === "ACTIVE";
  if (active()) return;
  // A kill during creation leaves a table that would stay CREATING.
  await store.db.batch([{ type: "del", key }]);
  const input = { TableName, ...tableDefinition() };
  await demand(serve, { service: "dynamodb", action: "CreateTable", input, caller: "runtime" });
  while (!active()) await setTimeout(1).then(store.saved);
}

function tableDefinition(): Json {
  const indexes = Object.entries(TABLE_LAYOUT.indexes);
  const keySchema = (keys: { partitionKey: { name: string }; sortKey: { name: string } }) => [
    { AttributeName: keys.partitionKey.name, KeyType: "HASH" },
    { AttributeName: keys.sortKey.name, KeyType: "RANGE" },
  ];
  return {
    BillingMode: "PAY_PER_REQUEST",
    KeySchema: keySchema(TABLE_LAYOUT),
    AttributeDefinitions: [TABLE_LAYOUT, ...indexes.map(([, keys]) => keys)]
      .flatMap(({ partitionKey, sortKey }) => [partitionKey, sortKey])
      .map(({ name, type }) => ({ AttributeName: name, AttributeType: type })),
    GlobalSecondaryIndexes: indexes.map(([IndexName, keys]) => ({
      IndexName,
      KeySchema: keySchema(keys),
      Projection: { ProjectionType: "KEYS_ONLY" },
    })),
  };
}
