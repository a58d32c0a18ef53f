import * as z from "zod";
import type { ErrorData } from "./errors.ts";
import { fields, name } from "./fields.ts";
import { WIRE_VERSION } from "./versions.ts";

export const DEFAULT_NAMESPACE = "default";

/** What a caller sends as the payload of a Lambda invoke. */
export const envelope = fields({
  v: z.literal(WIRE_VERSION, `must be ${WIRE_VERSION}, the protocol version of this deployment`),
  op: z.string("must name an operation"),
  namespace: name.default(DEFAULT_NAMESPACE),
  args: z.unknown().default({}),
});

export type Answer<Value = unknown> = { v: typeof WIRE_VERSION } & (
  | { ok: true; value: Value }
  | { ok: false; error: ErrorData }
);

export interface Operation<Args extends z.ZodType = z.ZodType, Value = unknown> {
  args: Args;
  /** Carries the type of the answer; never set. */
  value?: Value;
}

export type Api = Record<string, Operation>;
export type ArgsOf<Op extends Operation> = z.input<Op["args"]>;
export type ValueOf<Op extends Operation> = Exclude<Op["value"], undefined>;

/** Declares an operation: `takes(schema).gives<Value>()`. Every operation is safe to send twice. */
export function takes<Args extends z.ZodType>(args: Args) {
  return { gives: <Value>(): Operation<Args, Value> => ({ args }) };
}

/** The answer of an operation that has nothing to say. */
export type Done = Record<string, never>;
