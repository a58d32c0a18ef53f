// The one way to build a DynamoDB expression. A value that is put into one always becomes a placeholder, so users' text
// is never read as syntax.
import type { AttributeValue } from "@aws-sdk/client-dynamodb";

export type Item = Record<string, AttributeValue>;

export const text = (S: string): AttributeValue => ({ S });
export const numeric = (value: number): AttributeValue => ({ N: String(value) });

type Value = string | number | boolean | AttributeValue;

function marshal(value: Value): AttributeValue {
  if (typeof value === "string") return text(value);
  if (typeof value === "number") return numeric(value);
  return typeof value === "boolean" ? { BOOL: value } : value;
}

/** The names and values of one request. DynamoDB refuses unused placeholders, so each is made where it is used. */
class Placeholders {
  readonly #names = new Map<string, string>();
  readonly #values: AttributeValue[] = [];

  name(name: string): string {
    const placeholder = this.#names.get(name) ?? `#n${this.#names.size}`;
    this.#names.set(name, placeholder);
    return placeholder;
  }

  value(value: Value): string {
    return `:v${this.#values.push(marshal(value)) - 1}`;
  }

  fields() {
    const names = [...this.#names].map(([name, placeholder]) => [placeholder, name] as const);
    const values = this.#values.map((value, index) => [`:v${index}`, value] as const);
    return {
      ExpressionAttributeNames: names.length > 0 ? Object.fromEntries(names) : undefined,
      ExpressionAttributeValues: values.length > 0 ? Object.fromEntries(values) : undefined,
    };
  }
}

/** A part of an expression, which writes itself out once the request that it is in is known. */
export type Expression = (placeholders: Placeholders) => string;

/** Writes a part of an expression, such as expr`size(slots) <= ${most}`. An operand is a value or another part. */
export function expr(syntax: TemplateStringsArray, ...operands: (Value | Expression)[]): Expression {
  return (placeholders) => {
    const written = operands.map((operand) =>
      typeof operand === "function" ? operand(placeholders) : placeholders.value(operand),
    );
    return String.raw(syntax, ...written);
  };
}

/** An attribute, or an entry of a map, whose name is not fixed or is a reserved word. */
export const named =
  (name: string): Expression =>
  (placeholders) =>
    placeholders.name(name);

/** An element of a list. */
export const element =
  (list: Expression, index: number): Expression =>
  (placeholders) =>
    `${list(placeholders)}[${index}]`;

/** Parts of which some may be left out, as in `[always, isWanted && sometimes]`. */
export type Clauses = readonly (Expression | false | undefined)[];

function joined(clauses: Clauses, separator: string, placeholders: Placeholders): string {
  return clauses.flatMap((clause) => (clause ? [clause(placeholders)] : [])).join(separator);
}

export const anyOf =
  (...clauses: Clauses): Expression =>
  (placeholders) =>
    `(${joined(clauses, " OR ", placeholders)})`;

export const EXISTS = expr`attribute_exists(pk)`;
export const IS_ABSENT = expr`attribute_not_exists(pk)`;

/** The condition that an attribute still has the value that was read, or still has none. */
export const isAsRead = (attribute: Expression, read: Value | undefined): Expression =>
  read === undefined ? expr`attribute_not_exists(${attribute})` : expr`${attribute} = ${read}`;

/** Sets each of these attributes. */
export const assignments = (attributes: Record<string, Value>): Expression[] =>
  Object.entries(attributes).map(([name, value]) => expr`${named(name)} = ${value}`);

export interface Update {
  set?: Clauses;
  remove?: Clauses;
  add?: Clauses;
  delete?: Clauses;
  /** The write is made only if all of these hold. */
  when?: Clauses;
  /** Which item the answer has: by default, the one after the write. */
  returning?: "ALL_NEW" | "ALL_OLD" | "NONE";
}

export function conditionFields(when: Clauses) {
  const placeholders = new Placeholders();
  const ConditionExpression = joined(when, " AND ", placeholders) || undefined;
  return { ConditionExpression, ...placeholders.fields() };
}

export function keyConditionFields(clauses: Clauses) {
  const { ConditionExpression: KeyConditionExpression, ...placeholders } = conditionFields(clauses);
  return { KeyConditionExpression, ...placeholders };
}

export function updateFields(update: Update) {
  const placeholders = new Placeholders();
  const actions = (["set", "remove", "add", "delete"] as const).flatMap((action) => {
    const clauses = joined(update[action] ?? [], ", ", placeholders);
    return clauses ? [`${action.toUpperCase()} ${clauses}`] : [];
  });
  return {
    UpdateExpression: actions.join(" "),
    ConditionExpression: joined(update.when ?? [], " AND ", placeholders) || undefined,
    ReturnValues: update.returning ?? "ALL_NEW",
    ...placeholders.fields(),
  };
}
