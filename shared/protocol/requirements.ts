// What a worker has, in labels and resources, and what a task can ask of it.
import * as z from "zod";
import { fields, integer, list, name } from "./fields.ts";
import { LIMITS } from "./limits.ts";
import { namedMap } from "./metadata.ts";

export type LabelValue = string | number;
export type Labels = Record<string, LabelValue>;
/** A label must equal a value, be one of a list, or be a number within bounds, which are inclusive. */
export type Condition = LabelValue | LabelValue[] | { min?: number; max?: number };
export type Requires = Record<string, Condition>;
/** Whole units, by the name of the resource. */
export type Resources = Record<string, number>;
/** The numbers of the units that one run has been given, from 0, by the name of the resource. */
export type Units = Record<string, number[]>;

/** These shapes have no limits, since they read values that were checked when they were accepted. */
export const acceptedLabelValue = z.union([z.string(), z.number()]);
const acceptedBounds = z.object({ min: z.number().optional(), max: z.number().optional() });
export const acceptedRequires = z.record(
  z.string(),
  z.union([acceptedLabelValue, z.array(acceptedLabelValue), acceptedBounds]),
);

const labelValue = z.union([name, z.number()], `must be a number, or text of 1 to ${LIMITS.nameBytes} bytes`);
const bound = z.number("must be a number").optional();
const bounds = fields({ min: bound, max: bound })
  .refine(({ min, max }) => min !== undefined || max !== undefined, "must have min or max")
  .refine(({ min = Number.NEGATIVE_INFINITY, max = min }) => min <= max, {
    path: ["max"],
    message: "must be at least min",
  });

const condition = z.union(
  [labelValue, list(labelValue, 1, LIMITS.labelChoices), bounds],
  `must be a value, a list of 1 to ${LIMITS.labelChoices} values, or { min, max } with numbers`,
);

const isSmall = (map: object) => Buffer.byteLength(JSON.stringify(map)) <= LIMITS.labelBytes;
const SIZE_RULE = `must be at most ${LIMITS.labelBytes} bytes as JSON`;

export const labels = namedMap(labelValue, "text or numbers", isSmall, SIZE_RULE);
export const requires = namedMap(condition, "conditions on labels", isSmall, SIZE_RULE);
export const resources = namedMap(
  integer(1, LIMITS.resourceUnits),
  "whole numbers",
  (map) => Object.keys(map).length <= LIMITS.resources,
  `must have at most ${LIMITS.resources} entries`,
);
