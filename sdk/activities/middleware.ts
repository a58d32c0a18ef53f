import * as z from "zod";

type Layer<Value, Result> = (value: Value, next: (value: Value) => Promise<Result>) => Result | Promise<Result>;

/** The schema of a `middleware` option. */
export function middlewareList<Middleware>() {
  const layer = z.custom<Middleware>((value) => typeof value === "function", "must be a function");
  return z.array(layer, "must be a list of functions").default([]);
}

/** Passes `value` through the layers, the first outermost, to `core`. A bare `next()` passes it on unchanged. */
export async function throughLayers<Value, Result>(
  [layer, ...inner]: readonly Layer<Value, Result>[],
  value: Value,
  core: (value: Value) => Result | Promise<Result>,
): Promise<Result> {
  if (!layer) return core(value);
  return layer(value, (...given: [Value] | []) => throughLayers(inner, given.length === 0 ? value : given[0], core));
}
