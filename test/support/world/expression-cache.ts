import { dynalitePart } from "../../../infra/local/dynalite-store.ts";

/** What dynalite's parsers read, and where they tick off the placeholders that they meet. */
interface ParseContext {
  attrNames?: Record<string, string>;
  attrVals?: Record<string, object>;
  unusedAttrNames: Record<string, unknown>;
  unusedAttrVals: Record<string, unknown>;
  isKeyCondition?: boolean;
  compare(operator: string, left: unknown, right: unknown): boolean;
}

/** Gives a syntax tree, or a refusal as text. */
type Parse = (text: string, options: { context: ParseContext }) => unknown;
type Fill = (context: ParseContext, names: string[]) => unknown;

/** Stands for the name at an index while a template is parsed. */
const MARK = "\u0000";
const CACHE_SIZE = 1000;

class BadBounds {}

/**
 * Parsing an expression is most of what a call to dynalite costs. This makes its parsers keep one syntax tree for each
 * shape of request, and fill in the names and values. Whatever is refused goes through the parser itself.
 */
export function cacheExpressions(): void {
  for (const name of ["conditionParser", "updateParser", "projectionParser"]) {
    const parser = dynalitePart<{ parse: Parse; uncached?: Parse }>(`db/${name}`);
    if (parser.uncached) continue;
    parser.uncached = parser.parse;
    parser.parse = cached(parser.uncached);
  }
}

function cached(parse: Parse): Parse {
  const templates = new Map<string, Fill | undefined>();
  return (text, { context }) => {
    const { attrNames = {}, attrVals = {} } = context;
    const names = Object.values(attrNames);
    let shape = `${context.isKeyCondition} ${text}`;
    for (const [key, name] of Object.entries(attrNames)) shape += ` ${key}=${names.indexOf(name)}`;
    for (const [key, value] of Object.entries(attrVals)) shape += ` ${key}=${Object.keys(value)[0]}`;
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

function template(parse: Parse, text: string, context: ParseContext, names: string[]): Fill | undefined {
  const marked = Object.entries(context.attrNames ?? {}).map(([key, name]) => [key, MARK + names.indexOf(name)]);
  const attrNames: Record<string, string> = Object.fromEntries(marked);
  const attrVals = context.attrVals ?? {};
  const trial = { ...context, attrNames, unusedAttrNames: { ...attrNames }, unusedAttrVals: { ...attrVals } };
  const tree = parse(text, { context: trial });
  if (typeof tree === "string") return undefined;
  const usedNames = Object.keys(attrNames).filter((key) => !(key in trial.unusedAttrNames));
  const usedValues = Object.keys(attrVals).filter((key) => !(key in trial.unusedAttrVals));
  return tickingOff(
    usedNames,
    usedValues,
    copier(tree, new Map(Object.entries(attrVals).map(([key, value]) => [value, key]))),
  );
}

/** Apart from `template`, so that the cache holds no request's values alive. */
function tickingOff(usedNames: string[], usedValues: string[], fill: Fill): Fill {
  return (context, names) => {
    for (const key of usedNames) delete context.unusedAttrNames[key];
    for (const key of usedValues) delete context.unusedAttrVals[key];
    return fill(context, names);
  };
}

const constant =
  (value: unknown): Fill =>
  () =>
    value;
const nameAt =
  (index: number): Fill =>
  (_context, names) =>
    names[index];
const valueAt =
  (key: string): Fill =>
  (context) =>
    context.attrVals?.[key];
const listOf =
  (items: Fill[]): Fill =>
  (context, names) =>
    items.map((item) => item(context, names));

const objectOf =
  (fields: [Fill, Fill][]): Fill =>
  (context, names) => {
    const copy: Record<string, unknown> = Object.create(null);
    for (const [key, value] of fields) copy[String(key(context, names))] = value(context, names);
    const [, low, high] = copy.type === "between" ? (copy.args as unknown[]) : [];
    if (low && context.compare("GT", low, high)) throw new BadBounds();
    return copy;
  };

/** Turns a syntax tree into a function that makes a copy of it with other names and values. */
function copier(node: unknown, valueKeys: Map<unknown, string>): Fill {
  if (typeof node === "string" && node.startsWith(MARK)) return nameAt(Number(node.slice(1)));
  if (typeof node !== "object" || node === null) return constant(node);
  const valueKey = valueKeys.get(node);
  if (valueKey) return valueAt(valueKey);
  if (Array.isArray(node)) return listOf(node.map((item) => copier(item, valueKeys)));
  return objectOf(Object.entries(node).map(([key, value]) => [copier(key, valueKeys), copier(value, valueKeys)]));
}
