// A task's requirement is the labels that it `requires` and the resources that it `needs`. A worker's offer is what it has.
import type { Condition, Labels, LabelValue, Requires, Resources } from "./requirements.ts";
import { quote } from "./text.ts";

export interface Requirement {
  requires?: Requires;
  needs?: Resources;
}

export interface Offer {
  labels?: Labels;
  resources?: Resources;
}

/** A worker that knows packed payloads has this label, and a task that only such a worker can read requires it. */
export const PACKED_LABEL = { "taskberth.payloads": "packed" };

const isPackedLabel = (name: string) => Object.hasOwn(PACKED_LABEL, name);

export const needsPacked = ({ requires = {} }: Requirement): boolean => Object.keys(requires).some(isPackedLabel);

/** The conditions of a requirement that its user gave. */
export const ownConditions = ({ requires = {} }: Requirement): [string, Condition][] =>
  Object.entries(requires).filter(([name]) => !isPackedLabel(name));

/** Users name labels and resources, so a name such as "constructor" must not find what every object inherits. */
export function valueIn<Value>(map: Record<string, Value> | undefined, name: string): Value | undefined {
  return map && Object.hasOwn(map, name) ? map[name] : undefined;
}

/** A label from a flag or a variable is text, so 24 and "24" are the same. */
function satisfies(label: LabelValue | undefined, condition: Condition): boolean {
  if (label === undefined) return false;
  if (Array.isArray(condition)) return condition.some((choice) => satisfies(label, choice));
  if (typeof condition !== "object") return String(label) === String(condition);
  const { min = Number.NEGATIVE_INFINITY, max = Number.POSITIVE_INFINITY } = condition;
  return Number(label) >= min && Number(label) <= max;
}

export function hasUnitsFor(units: Resources | undefined, needs: Resources | undefined): boolean {
  return !needs || Object.entries(needs).every(([name, count]) => (valueIn(units, name) ?? 0) >= count);
}

/** Whether a worker with this offer could run the task if it were doing nothing else. */
export function meets({ labels, resources }: Offer, { requires, needs }: Requirement): boolean {
  const hasLabels =
    !requires || Object.entries(requires).every(([name, wanted]) => satisfies(valueIn(labels, name), wanted));
  return hasLabels && hasUnitsFor(resources, needs);
}

/** Whether a worker of the right queue could run a task: it has the activity, the node and all that is required. */
export function serves(
  worker: { activities: readonly string[]; node?: string } & Offer,
  need: { activity: string; node?: string } & Requirement,
): boolean {
  const isRightNode = need.node === undefined || need.node === worker.node;
  return isRightNode && worker.activities.includes(need.activity) && meets(worker, need);
}

const word = (name: string) => (/^[\w.:/-]+$/.test(name) ? name : quote(name));

function describeCondition(condition: Condition): string {
  if (Array.isArray(condition)) return condition.map(quote).join(" or ");
  if (typeof condition !== "object") return quote(condition);
  const { min, max } = condition;
  if (min !== undefined && max !== undefined) return `of ${min} to ${max}`;
  return min === undefined ? `of at most ${max}` : `of at least ${min}`;
}

/** A requirement's parts, each in words and with what it looks at in an offer. */
function partsOf({ requires = {}, needs = {} }: Requirement) {
  const ofLabels = Object.entries(requires).map(([name, condition]) => ({
    text: isPackedLabel(name)
      ? "an SDK that reads bytes and large payloads"
      : `${word(name)} ${describeCondition(condition)}`,
    requirement: { requires: { [name]: condition } },
    read: ({ labels }: Offer) => valueIn(labels, name),
    lacking: "no such label",
  }));
  const ofResources = Object.entries(needs).map(([name, count]) => ({
    text: `${count} of ${word(name)}`,
    requirement: { needs: { [name]: count } },
    read: ({ resources }: Offer) => valueIn(resources, name),
    lacking: "none",
  }));
  return [...ofLabels, ...ofResources];
}

export function describeRequirement(requirement: Requirement): string {
  return partsOf(requirement)
    .map(({ text }) => text)
    .join(" and ");
}

const MOST_VALUES_NAMED = 5;

/** What a requirement asks that none of these offers has. `workers` says whose they are, such as "the 3 workers of q". */
export function describeGap(
  requirement: Requirement,
  offers: readonly Offer[],
  workers: { text: string; count: number },
) {
  const unmet = partsOf(requirement).find((part) => !offers.some((offer) => meets(offer, part.requirement)));
  if (unmet?.read({ labels: PACKED_LABEL }) !== undefined) {
    return `has bytes or a payload over 256 KiB; upgrade the SDK of ${workers.text} to one that can read those`;
  }
  if (!unmet) return `needs ${describeRequirement(requirement)}; none of ${workers.text} has all of that`;
  const values = [...new Set(offers.map(unmet.read))].map((value) =>
    value === undefined ? unmet.lacking : quote(value),
  );
  const others = values.length > MOST_VALUES_NAMED ? ", and others" : "";
  const had = values.sort().slice(0, MOST_VALUES_NAMED).join(" or ") + others;
  return `needs ${unmet.text}; ${workers.text} ${workers.count === 1 ? "has" : "have"} ${had}`;
}
