import type * as z from "zod";
import type { Context } from "../shared/context.ts";
import { isOverload, throttled } from "../shared/operations/overload.ts";
import { asTaskberthError, TaskberthError } from "../shared/protocol/errors.ts";
import type { Role } from "../shared/protocol/grants.ts";
import {
  type Answer,
  type Api,
  type Done,
  envelope,
  type Operation,
  type ValueOf,
} from "../shared/protocol/operation.ts";
import { nearest, quote } from "../shared/protocol/text.ts";
import { validate } from "../shared/protocol/validate.ts";
import { WIRE_VERSION } from "../shared/protocol/versions.ts";
import { isThrottle } from "../shared/table/throttling.ts";
import { holdToGrant } from "./grants.ts";

type Implementation<Op extends Operation> = (
  ctx: Context,
  args: z.output<Op["args"]>,
  namespace: string,
) => Promise<ValueOf<Op> extends Done ? unknown : ValueOf<Op>>;

export type Implementations<Ops extends Api> = { [Name in keyof Ops]: Implementation<Ops[Name]> };

/** Answers invokes with the operations of one role. A refusal or a fault is an answer too, never a function error. */
export function serve<Ops extends Api>(role: Role, api: Ops, implementations: Implementations<Ops>) {
  return async (ctx: Context, event: unknown): Promise<Answer> => {
    try {
      const { op, namespace, payloads, args } = validate(envelope, event, "request");
      ctx.isPacked = payloads !== undefined;
      const operation = Object.hasOwn(api, op) ? api[op] : undefined;
      if (!operation) {
        const closest = quote(nearest(op, Object.keys(api)));
        throw new TaskberthError(
          "INVALID_REQUEST",
          `This function has no operation ${quote(op)}; the nearest is ${closest}.`,
        );
      }
      const request = { role, op, operation, namespace, args: validate(operation.args, args, "request") as object };
      const implementation = implementations[op] as Implementation<Operation>;
      const value = await implementation(ctx, await holdToGrant(ctx, request), namespace);
      return { v: WIRE_VERSION, ok: true, value: value ?? {} };
    } catch (cause) {
      const error = isThrottle(cause) ? throttled() : asTaskberthError(cause);
      const isFault = error.code === "UNAVAILABLE" || error.code === "UNSUPPORTED_FORMAT";
      if (isFault && !isOverload(cause)) ctx.fault("A request failed", cause);
      return { v: WIRE_VERSION, ok: false, error: error.toJSON() };
    }
  };
}
