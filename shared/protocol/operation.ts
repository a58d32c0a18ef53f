import * as z from "zod";
import { errorData } from "./answers.ts";
import { fields, name } from "./fields.ts";
import { packedFlag } from "./packing.ts";
import { WIRE_VERSION } from "./versions.ts";

export const DEFAULT_NAMESPACE = "default";

/** What a caller sends as the payload of a Lambda invoke. */
export const envelope = fields({
  v: z.literal(WIRE_VERSION, `must be ${WIRE_VERSION}, the protocol version of this deployment`),
  op: z.string("must name an operation"),
  namespace: name.default(DEFAULT_NAMESPACE),
  payloads: packedFlag,
  args: z.unknown().default({}),
});

/** What the invoke returns. The `value` is the operation's own answer. */
export const answer = z.discriminatedUnion("ok", [
  z.object({ v: z.literal(WIRE_VERSION), ok: z.literal(true), value: z.unknown() }),
  z.object({ v: z.literal(WIRE_VERSION), ok: z.literal(false), error: errorData }),
]);
export type Answer<Value = unknown> = z.output<typeof answer> & ({ ok: true; value: Value } | { ok: false });

export interface Operation<Args extends z.ZodType = z.ZodType, Value = unknown> {
  args: Args;
  /** The schema of the answer. An operator's operation has only the type. */
  value?: z.ZodType<Value>;
  /** It changes nothing, so `grantRead` allows it. */
  isRead?: boolean;
  /** It is about every namespace at once, so no grant for one namespace allows it. */
  isDeploymentWide?: boolean;
}

export type Api = Record<string, Operation>;
export type ArgsOf<Op extends Operation> = z.input<Op["args"]>;
export type ValueOf<Op extends Operation> = z.output<NonNullable<Op["value"]>>;

/** Declares an operation: `takes(schema).gives(schema)`. Every operation is safe to send twice. */
export function takes<Args extends z.ZodType>(args: Args, { isRead = false } = {}) {
  return { gives: <Value>(value?: z.ZodType<Value>): Operation<Args, Value> => ({ args, value, isRead }) };
}

/** Declares an operation that changes nothing: `reads(schema).gives(schema)`. */
export const reads = <Args extends z.ZodType>(args: Args) => takes(args, { isRead: true });

export const deploymentWide = <Op extends Operation>(operation: Op): Op => ({ ...operation, isDeploymentWide: true });

/** The answer of an operation that has nothing to say. */
export const done = z.object({});
export type Done = z.output<typeof done>;
