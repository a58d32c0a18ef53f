import type { AttributeValue } from "@aws-sdk/client-dynamodb";
import type { Item } from "./requests.ts";

type Action = "SET" | "REMOVE" | "ADD" | "DELETE";

/** An update that is put together clause by clause. DynamoDB refuses unused placeholders, so each is made where it is used. */
export class Update {
  readonly #actions = new Map<Action, string[]>();
  readonly #conditions: string[] = [];
  readonly #names: Record<string, string> = {};
  readonly #values: Item = {};

  /** A placeholder for a name. */
  name(name: string): string {
    const placeholder = `#n${Object.keys(this.#names).length}`;
    this.#names[placeholder] = name;
    return placeholder;
  }

  /** A placeholder for a value. */
  value(value: AttributeValue): string {
    const placeholder = `:v${Object.keys(this.#values).length}`;
    this.#values[placeholder] = value;
    return placeholder;
  }

  act(action: Action, ...clauses: string[]): void {
    for (const clause of clauses) this.#actions.set(action, [...(this.#actions.get(action) ?? []), clause]);
  }

  set(path: string, value: AttributeValue): void {
    this.act("SET", `${path} = ${this.value(value)}`);
  }

  require(condition: string): void {
    this.#conditions.push(condition);
  }

  /** The request, which asks for the item as it then is. */
  request() {
    const unlessEmpty = <Entries extends object>(entries: Entries) =>
      Object.keys(entries).length > 0 ? entries : undefined;
    return {
      UpdateExpression: [...this.#actions].map(([action, clauses]) => `${action} ${clauses.join(", ")}`).join(" "),
      ConditionExpression: this.#conditions.join(" AND "),
      ExpressionAttributeNames: unlessEmpty(this.#names),
      ExpressionAttributeValues: unlessEmpty(this.#values),
      ReturnValues: "ALL_NEW" as const,
    };
  }
}
