import { Annotations } from "aws-cdk-lib";
import { CfnAlias, type IFunction } from "aws-cdk-lib/aws-lambda";
import type { Construct, IConstruct } from "constructs";
import type { Config } from "../../shared/protocol/config.ts";
import { aliasOf, type Reach, ROLES } from "../../shared/protocol/grants.ts";
import type { FunctionId } from "../../shared/protocol/names.ts";
import { quote } from "../../shared/protocol/text.ts";

const CALLED = Object.values(ROLES).map(({ id }) => id);
/** A worker's function has nothing for a reader. */
const READ: FunctionId[] = [ROLES.producer.id, ROLES.operator.id];

/** Their aliases take half of a stack's 500 resources. */
const MOST_BY_DEFAULT = 50;

/** The namespaces that a deployment declares where its props name none. */
export function configuredNamespaces(scope: Construct, { queues, schedules }: Config): string[] {
  const namespaces = [...new Set([...queues, ...schedules].map(({ namespace }) => namespace))];
  if (namespaces.length > MOST_BY_DEFAULT) {
    const message =
      `The configuration has ${namespaces.length} namespaces, and only the first ${MOST_BY_DEFAULT} can be granted ` +
      'by other apps. Name those that need it in the "namespaces" prop.';
    Annotations.of(scope).addWarningV2("taskberth:manyNamespaces", message);
  }
  return namespaces.slice(0, MOST_BY_DEFAULT);
}

const idOf = (id: FunctionId, alias: string) => `${id}Alias-${alias}`;

/** The aliases that narrowed grants allow to be invoked. Each points at `$LATEST`, so a deploy need not move it. */
export class Aliases {
  readonly #scope: Construct;
  readonly #functions: Record<FunctionId, IFunction>;
  readonly #declared = new Set<string>();

  constructor(scope: Construct, functions: Record<FunctionId, IFunction>) {
    this.#scope = scope;
    this.#functions = functions;
    this.#create({ readsOnly: true }, "Reads every namespace");
  }

  declare(namespace: string): void {
    if (this.#declared.has(namespace)) return;
    this.#declared.add(namespace);
    this.#create({ namespace }, `Acts in the namespace ${quote(namespace)}`);
    this.#create({ namespace, readsOnly: true }, `Reads the namespace ${quote(namespace)}`);
  }

  /** What a caller with this reach invokes: an alias, or the function itself. */
  target(id: FunctionId, reach: Reach): IConstruct {
    const name = aliasOf(reach);
    return name === undefined ? this.#functions[id] : this.#scope.node.findChild(idOf(id, name));
  }

  #create(reach: Reach, description: string): void {
    const name = aliasOf(reach);
    if (name === undefined) return;
    for (const id of reach.readsOnly ? READ : CALLED) {
      new CfnAlias(this.#scope, idOf(id, name), {
        name,
        description: `Taskberth: ${description}`.slice(0, 256),
        functionName: this.#functions[id].functionName,
        functionVersion: "$LATEST",
      });
    }
  }
}
