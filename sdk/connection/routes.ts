import { TaskberthError } from "../../shared/protocol/errors.ts";
import { aliasOf, ROLES, type Role, reachesFor } from "../../shared/protocol/grants.ts";
import { functionName } from "../../shared/protocol/names.ts";
import type { Operation } from "../../shared/protocol/operation.ts";
import { quote } from "../../shared/protocol/text.ts";

/** What a caller wants to do. */
export interface Errand {
  role: Role;
  operation: Operation;
  namespace: string;
}

/** One name by which a function can be invoked. Without an alias, it is the function's own. */
export interface Route {
  name: string;
  alias?: string;
}

const isDenial = ({ code, details }: TaskberthError) =>
  code === "ACCESS_DENIED" && details.permission === "lambda:InvokeFunction";

function undeclared(missing: TaskberthError, { name }: Route, namespace: string): TaskberthError {
  const message =
    `These credentials may invoke ${name}, which does not exist. Check that the deployment's own stack declares ` +
    `the namespace ${quote(namespace)}, and then the deployment's name, the region and the account.`;
  return new TaskberthError(missing.code, message, { cause: missing.cause, details: missing.details });
}

/** A program is not told which grant it has. So it tries each that would do, and learns which ones it lacks. */
export class Routes {
  readonly #deployment: string;
  readonly #closed = new Set<string>();

  constructor(deployment: string) {
    this.#deployment = deployment;
  }

  /** Those that were found closed come last, since a policy can change. */
  inOrder({ role, operation, namespace }: Errand): Route[] {
    const aliases = reachesFor(operation, namespace).map(aliasOf);
    const routes = aliases.map((alias) => ({ alias, name: functionName(this.#deployment, ROLES[role].id, alias) }));
    return routes.sort((a, b) => Number(this.#closed.has(a.name)) - Number(this.#closed.has(b.name)));
  }

  /** Invokes by the first route that is open. */
  async take<Response>(errand: Errand, invoke: (name: string) => Promise<Response>): Promise<Response> {
    let failure: TaskberthError | undefined;
    for (const route of this.inOrder(errand)) {
      try {
        const response = await invoke(route.name);
        this.#closed.delete(route.name);
        return response;
      } catch (error) {
        if (!(error instanceof TaskberthError)) throw error;
        const isMissingAlias = error.code === "DEPLOYMENT_NOT_FOUND" && route.alias !== undefined;
        if (!isMissingAlias && !isDenial(error)) throw error;
        this.#closed.add(route.name);
        failure = isMissingAlias ? undeclared(error, route, errand.namespace) : (failure ?? error);
      }
    }
    throw failure;
  }
}
