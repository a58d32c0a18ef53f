// The one place where a request is held to its caller's grant. An operation then acts only in the namespace that it is
// given, so what is checked here is that namespace, and whatever in the arguments could lead to another.

import type { Context } from "../shared/context.ts";
import { TaskberthError } from "../shared/protocol/errors.ts";
import { aliasOf, grantFor, type Role, reachesFor } from "../shared/protocol/grants.ts";
import type { Operation } from "../shared/protocol/operation.ts";
import { quote } from "../shared/protocol/text.ts";
import { namespaceOfWorker } from "../shared/workers/profiles.ts";
import { listening } from "../shared/workers/trouble.ts";

/** The arguments that can lead out of the request's namespace. */
interface Leads {
  /** A worker's id is unique in the whole deployment. */
  worker?: string;
  /** Each entry of a submit may name a namespace of its own. */
  tasks?: unknown[];
}

export interface Request {
  role: Role;
  op: string;
  operation: Operation;
  namespace: string;
  args: Leads;
}

function denied(what: string, grant: string): TaskberthError {
  const message = `The caller's grant does not allow ${what}. That needs the construct's ${grant}.`;
  return new TaskberthError("ACCESS_DENIED", message, { details: { grant } });
}

async function refuseForeignWorker(ctx: Context, { op, namespace }: Request, worker: string): Promise<void> {
  const home = await listening(ctx, namespaceOfWorker(ctx, worker));
  if (home === undefined || home === namespace) return;
  throw denied(`${quote(op)} as the worker ${worker}`, "grantWork() for that worker's namespace");
}

/** A refusal takes the place of its entry, so that the others are still accepted. */
function entryOrRefusal({ role, operation, namespace }: Request, entry: unknown): unknown {
  const named: unknown = Object(entry).namespace;
  if (typeof named !== "string" || named === namespace) return entry;
  return denied("this task", grantFor(role, operation, named));
}

/** Throws unless the alias that was invoked allows the request. Gives the arguments with which its operation may run. */
export async function holdToGrant(ctx: Context, request: Request): Promise<Leads> {
  const { role, op, operation, namespace, args } = request;
  const reach = reachesFor(operation, namespace).find((each) => aliasOf(each) === ctx.invocation.alias);
  if (!reach) throw denied(quote(op), grantFor(role, operation, namespace));
  if (reach.namespace === undefined) return args;

  ctx.isConfined = true;
  if (args.worker !== undefined) await refuseForeignWorker(ctx, request, args.worker);
  return args.tasks ? { ...args, tasks: args.tasks.map((entry) => entryOrRefusal(request, entry)) } : args;
}
