// The parts from which the schemas of answers are made. Unlike `fields`, they let through keys that they do not know,
// since a later release may add some.
import * as z from "zod";
import type { ErrorData } from "./errors.ts";

type ShapeOf<Value> = { [Key in keyof Value]-?: z.ZodType<Value[Key]> };

/** Makes a compile error of a field that `Value` lacks, and of one whose schema allows less than its type does. */
type NoNarrowerThan<Value, Shape> = {
  [Key in keyof Shape]: Key extends keyof Value
    ? [Value[Key]] extends [z.output<Shape[Key]>]
      ? unknown
      : never
    : never;
};

/** The schema of an interface that is written out for users. The compiler holds the two to the same fields and types. */
export function schemaOf<Value>() {
  return <Shape extends ShapeOf<Value> & z.ZodRawShape>(shape: Shape & NoNarrowerThan<Value, Shape>) =>
    z.object(shape as Shape) as z.ZodType as z.ZodType<Value>;
}

/** An instant, as ISO 8601 text in UTC. */
export const instant = z.iso.datetime();

export const textMap = z.record(z.string(), z.string());

export const errorData = schemaOf<ErrorData>()({
  code: z.string(),
  message: z.string(),
  retryable: z.boolean(),
  details: z.record(z.string(), z.unknown()),
});
