// Labels, resources and what tasks ask of them, as they are spelt in flags.

import { parseJson } from "../../shared/files/written-json.ts";
import { canonicalJson } from "../../shared/protocol/json.ts";
import { ownConditions, type Requirement } from "../../shared/protocol/offers.ts";
import { type Condition, type LabelValue, type Requires, requires } from "../../shared/protocol/requirements.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { badUsage } from "../output/failure.ts";
import { pairsOf } from "../output/words.ts";

const CONDITION = /^([^=<>]+)(=|>=|<=)([^=].*)$/s;

/** A number only where it reads back as it was typed, so that 1.10 and 007 stay text. */
export function labelValue(text: string): LabelValue {
  const number = Number(text);
  return Number.isFinite(number) && String(number) === text ? number : text;
}

function readCondition(text: string, flag: string): [string, Condition][] {
  if (text.startsWith("{")) {
    return Object.entries(validate(requires, parseJson({ name: flag, text }).value, flag));
  }
  const [, name, sign, value] = CONDITION.exec(text) ?? [];
  if (name === undefined || value === undefined) {
    throw badUsage(
      `${flag} ${quote(text)} must be like gpu=a10g, gpu=a10g,l4, 'vram>=24' or 'vram<=48'. ` +
        "Put > and < in quotes, or the shell takes them.",
    );
  }
  if (sign === "=") return [[name, value.includes(",") ? value.split(",").map(labelValue) : labelValue(value)]];
  if (!/^-?\d+(\.\d+)?$/.test(value)) throw badUsage(`${flag} ${quote(text)} must have a number after ${sign}.`);
  return [[name, sign === ">=" ? { min: Number(value) } : { max: Number(value) }]];
}

export function isBounds(condition: Condition): condition is { min?: number; max?: number } {
  return typeof condition === "object" && !Array.isArray(condition);
}

/** A label has one condition, but its two bounds may come in two flags. */
function combined(name: string, earlier: Condition | undefined, later: Condition, flag: string): Condition {
  if (earlier === undefined) return later;
  if (isBounds(earlier) && isBounds(later) && !Object.keys(later).some((bound) => bound in earlier)) {
    return { ...earlier, ...later };
  }
  throw badUsage(`${flag} names ${quote(name)} twice. For a choice of values, put commas between them.`);
}

/** Reads the values of `--require`, or of another flag that is spelt like it. */
export function asRequires(texts: string[] | undefined, flag = "--require"): Requires | undefined {
  if (texts === undefined) return undefined;
  const conditions = new Map<string, Condition>();
  for (const [name, condition] of texts.flatMap((text) => readCondition(text, flag))) {
    conditions.set(name, combined(name, conditions.get(name), condition, flag));
  }
  return validate(requires, Object.fromEntries(conditions), flag);
}

function writeCondition([name, condition]: [string, Condition]): string[] {
  const values = isBounds(condition) ? Object.values(condition) : [condition].flat();
  const isPlain = [name, ...values].every((word) => /^[\w.:/-]+$/.test(String(word)));
  if (!isPlain) return [JSON.stringify({ [name]: condition })];
  if (!isBounds(condition)) return [`${name}=${values.join(",")}`];
  return Object.entries(condition).map(([bound, value]) => `${name}${bound === "min" ? ">=" : "<="}${value}`);
}

/** The flags that select the tasks with this requirement. */
export function requirementFlags(requirement: Requirement) {
  return { require: ownConditions(requirement).flatMap(writeCondition), need: pairsOf(requirement.needs) };
}

/** The flags of `work` for a worker that just meets this requirement. */
export function offerFlags(requirement: Requirement) {
  const labels = ownConditions(requirement).map(([name, condition]) => {
    const value = isBounds(condition) ? (condition.min ?? condition.max) : [condition].flat()[0];
    return `${name}=${value}`;
  });
  return { label: labels, resource: pairsOf(requirement.needs) };
}

/** The same for users' requirements that mean the same: labels are compared as text, and choices have no order. */
export function meaningOf(requirement: Requirement): string {
  const plain = ownConditions(requirement).map(([name, condition]) => [
    name,
    isBounds(condition) ? condition : [condition].flat().map(String).sort(),
  ]);
  return canonicalJson([Object.fromEntries(plain), requirement.needs ?? {}]);
}

/** Whether a requirement has each of these conditions, whatever else it has. */
export function hasConditions(requirement: Requirement, wanted: Requires): boolean {
  const named = ownConditions(requirement).filter(([name]) => Object.hasOwn(wanted, name));
  return meaningOf({ requires: Object.fromEntries(named) }) === meaningOf({ requires: wanted });
}
