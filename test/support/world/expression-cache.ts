import { dynalitePart } from "../../../infra/local/dynalite-store.ts";

const { compare } = dynalitePart("db");

/** Stands for the name at an index while a template is parsed. */
const MARK = "\u0000";
const CACHE_SIZE = 20_000;

class BadBounds {}

/**
 * Parsing an expression is nine tenths of what a call to dynalite costs. This makes its parsers keep one syntax tree
 * for each shape of request, and fill in the names and values. Whatever is refused goes through the parser itself.
 */
export function cacheExpressions(): void {
  for (const name of ["conditionParser", "updateParser", "projectionParser"]) {
    const parser = dynalitePart(`db/${name}`);
    const parse = parser.parse;
    const templates = new Map();
    parser.parse = (text: string, { context }) => {
      const names: string[] = Object.values(context.attrNames ?? {});
      const values = context.attrVals ?? {};
      let shape = `${context.isKeyCondition} ${text}`;
      for (const key in context.attrNames) shape += ` ${key}=${names.indexOf(context.attrNames[key])}`;
      for (const key in values) shape += ` ${key}=${Object.keys(values[key])[0]}`;
      if (!templates.has(shape)) {
        if (templates.size >= CACHE_SIZE) templates.clear();
        templates.set(shape, template(parse, text, context, names));
      }
      try {
        const fill = templates.get(shape);
        if (fill) return fill(context, names);
      } catch (error) {
        if (!(error instanceof BadBounds)) throw error;
      }
      return parse(text, { context });
    };
  }
}

function template(parse, text: string, context, names: string[]) {
  const marked = Object.entries<string>(context.attrNames ?? {}).map(([key, name]) => [
    key,
    MARK + names.indexOf(name),
  ]);
  const attrNames = Object.fromEntries(marked);
  const attrVals = context.attrVals ?? {};
  const trial = { ...context, attrNames, unusedAttrNames: { ...attrNames }, unusedAttrVals: { ...attrVals } };
  const tree = parse(text, { context: trial });
  if (typeof tree === "string") return undefined;
  const usedNames = Object.keys(attrNames).filter((key) => !(key in trial.unusedAttrNames));
  const usedValues = Object.keys(attrVals).filter((key) => !(key in trial.unusedAttrVals));
  const build = builder(tree, new Map(Object.entries(attrVals).map(([key, value]) => [value, key])));
  return (actual, actualNames: string[]) => {
    for (const key of usedNames) delete actual.unusedAttrNames[key];
    for (const key of usedValues) delete actual.unusedAttrVals[key];
    return build(actualNames, actual.attrVals);
  };
}

/** Turns a syntax tree into a function that makes a copy of it with other names and values. */
function builder(node, valueKeys: Map<unknown, string>) {
  if (typeof node === "string" && node.startsWith(MARK)) {
    const index = Number(node.slice(1));
    return (names) => names[index];
  }
  if (typeof node !== "object" || node === null) return () => node;
  const valueKey = valueKeys.get(node);
  if (valueKey) return (_names, values) => values[valueKey];
  if (Array.isArray(node)) {
    const items = node.map((item) => builder(item, valueKeys));
    return (names, values) => items.map((item) => item(names, values));
  }
  const fields = Object.entries(node).map((field) => field.map((part) => builder(part, valueKeys)));
  return (names, values) => {
    const copy = {};
    for (const [key, value] of fields) copy[key(names)] = value(names, values);
    if (node.type === "between" && compare("GT", copy.args[1], copy.args[2])) throw new BadBounds();
    return copy;
  };
}
