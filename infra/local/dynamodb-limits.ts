import type { AttributeValue } from "@aws-sdk/client-dynamodb";
import { sumOf } from "../../shared/protocol/collections.ts";
import { TABLE_LAYOUT } from "../../shared/table/layout.ts";
import type { Json } from "./calls.ts";

/** An item as it is on the wire, where binary values are base64 text. */
export type Item = Record<string, AttributeValue>;

const ITEM_BYTES = 400 * 1024;
const DEPTH = 32;
const EXPRESSION_BYTES = 4096;
const UPDATE_OPERATORS = 300;
const IN_OPERANDS = 100;

const KEY_BYTES = [TABLE_LAYOUT, ...Object.values(TABLE_LAYOUT.indexes)].flatMap(({ partitionKey, sortKey }) => [
  { name: partitionKey.name, limit: 2048 },
  { name: sortKey.name, limit: 1024 },
]);

const textBytes = (text: string) => Buffer.byteLength(text);
const binaryBytes = (base64: unknown) => Buffer.byteLength(String(base64), "base64");
const numberBytes = (text: string) => 1 + Math.ceil(text.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "").length / 2);

function valueBytes(value: AttributeValue): number {
  if (value.S !== undefined) return textBytes(value.S);
  if (value.N !== undefined) return numberBytes(value.N);
  if (value.B !== undefined) return binaryBytes(value.B);
  if (value.M) return 3 + Object.keys(value.M).length + itemBytes(value.M);
  if (value.L) return 3 + value.L.length + sumOf(value.L, valueBytes);
  if (value.SS) return sumOf(value.SS, textBytes);
  if (value.NS) return sumOf(value.NS, numberBytes);
  if (value.BS) return sumOf(value.BS, binaryBytes);
  return 1;
}

/** The size by which DynamoDB limits and bills an item. */
export function itemBytes(item: Item): number {
  return sumOf(Object.entries(item), ([name, value]) => textBytes(name) + valueBytes(value));
}

function deeperThan(levels: number, values: AttributeValue[]): boolean {
  if (levels === 0) return values.length > 0;
  return values.some(({ L, M }) => (L || M) && deeperThan(levels - 1, L ?? Object.values(M ?? {})));
}

/** Why DynamoDB would not store an item. dynalite counts characters for bytes, and ignores depth and index keys. */
export function itemViolation(item: Item): string | undefined {
  if (deeperThan(DEPTH, Object.values(item))) return `Nesting Levels have exceeded supported limits (${DEPTH})`;
  if (itemBytes(item) > ITEM_BYTES) return "Item size has exceeded the maximum allowed size";
  for (const { name, limit } of KEY_BYTES) {
    const key = item[name]?.S;
    if (key === "" || (key && textBytes(key) > limit)) return `The key ${name} must be 1 to ${limit} bytes`;
  }
  return undefined;
}

/** Why DynamoDB would refuse a request's expressions, of which dynalite checks only the grammar. */
export function expressionViolation(input: Json): string | undefined {
  for (const [name, text] of Object.entries(input)) {
    if (!name.endsWith("Expression") || typeof text !== "string") continue;
    if (textBytes(text) > EXPRESSION_BYTES) {
      return `Invalid ${name}: Expression size has exceeded the maximum allowed size (${EXPRESSION_BYTES} bytes)`;
    }
    if (name === "UpdateExpression" && (text.match(/[+(-]/g)?.length ?? 0) > UPDATE_OPERATORS) {
      return `Invalid ${name}: The expression has more than ${UPDATE_OPERATORS} operators and functions`;
    }
    for (const [operands] of text.matchAll(/\bIN\s*\([^)]*/gi)) {
      if (operands.split(",").length > IN_OPERANDS) return `Invalid ${name}: IN takes at most ${IN_OPERANDS} operands`;
    }
  }
  return undefined;
}
