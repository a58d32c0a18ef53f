import { quote } from "../text.ts";

/** A five-field Unix cron expression, as the values that each field allows. */
export interface Cron {
  /** Ascending. */
  minutes: number[];
  hours: number[];
  days: number[];
  months: number[];
  /** Sunday is 0. */
  weekdays: number[];
  /** Both day fields are restricted, so a date needs to match only one of them. */
  eitherDay: boolean;
  /** The minute or the hour starts with `*`, so a change of the clocks neither adds an occurrence nor drops one. */
  followsRealTime: boolean;
}

/** Its message continues a sentence that begins with the name of the field that held the expression. */
export class CronError extends Error {}

interface Field {
  label: string;
  min: number;
  max: number;
  /** How many values it takes to come round again. It is one short for weekdays, where 7 is 0. */
  cycle: number;
  names?: string[];
  isDay?: boolean;
}

const MONTHS = "january february march april may june july august september october november december".split(" ");
const WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday".split(" ");
const LONGEST_MONTHS = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
const LONGEST_EXPRESSION = 1000;

const MINUTE: Field = { label: "minute", min: 0, max: 59, cycle: 60 };
const HOUR: Field = { label: "hour", min: 0, max: 23, cycle: 24 };
const DAY: Field = { label: "day of month", min: 1, max: 31, cycle: 31, isDay: true };
const MONTH: Field = { label: "month", min: 1, max: 12, cycle: 12, names: MONTHS };
const WEEKDAY: Field = { label: "day of week", min: 0, max: 7, cycle: 7, names: WEEKDAYS, isDay: true };

const MACROS = new Map([
  ["@yearly", "0 0 1 1 *"],
  ["@annually", "0 0 1 1 *"],
  ["@monthly", "0 0 1 * *"],
  ["@weekly", "0 0 * * 0"],
  ["@daily", "0 0 * * *"],
  ["@midnight", "0 0 * * *"],
  ["@hourly", "0 * * * *"],
]);

/** Reads an expression, or throws a `CronError` that names the cause. */
export function parseCron(expression: string): Cron {
  const [minute = "", hour = "", day = "", month = "", weekday = ""] = splitFields(expression);
  const isStar = (text: string) => /^[*?]/.test(text);
  const cron: Cron = {
    minutes: parseField(minute, MINUTE),
    hours: parseField(hour, HOUR),
    days: parseField(day, DAY),
    months: parseField(month, MONTH),
    weekdays: parseField(weekday, WEEKDAY),
    eitherDay: !isStar(day) && !isStar(weekday),
    followsRealTime: isStar(minute) || isStar(hour),
  };
  const firstDay = Math.min(...cron.days);
  if (!cron.eitherDay && cron.months.every((number) => (LONGEST_MONTHS[number - 1] ?? 0) < firstDay)) {
    throw new CronError(`can never fire: none of its months has a day ${firstDay}`);
  }
  return cron;
}

function splitFields(expression: string): string[] {
  if (expression.length > LONGEST_EXPRESSION) throw new CronError(`must be at most ${LONGEST_EXPRESSION} characters`);
  const text = expression.trim();
  if (/^(cron|rate|at)\s*\(/i.test(text)) {
    throw new CronError(
      'is in EventBridge\'s dialect; write five-field Unix cron, such as "30 2 * * MON", where Sunday is 0 or 7',
    );
  }
  const expanded = text.startsWith("@") ? MACROS.get(text.toLowerCase()) : text;
  if (expanded === undefined) throw new CronError(`is not one of the macros ${[...MACROS.keys()].join(", ")}`);
  const parts = expanded.match(/\S+/g) ?? [];
  if (parts.length === 5) return parts;
  const hint = parts.length > 5 ? "; there is no field for seconds or years" : "";
  throw new CronError(
    `must have 5 fields (minute, hour, day of month, month, day of week), not ${parts.length}${hint}`,
  );
}

function parseField(text: string, field: Field): number[] {
  const values = text.split(",").flatMap((term) => parseTerm(term, field));
  return [...new Set(values)].sort((a, b) => a - b);
}

function parseTerm(term: string, field: Field): number[] {
  const match = /^(?:([*?])|(\w+)(?:-(\w+))?)(?:\/(\d+))?$/.exec(term);
  if (!match || (match[1] === "?" && !field.isDay)) {
    throw new CronError(`has ${quote(term)} in its ${field.label} field, which is not a value, a range or a step`);
  }
  const [, , from, to, stepText] = match;
  const step = Number(stepText ?? 1);
  // An overlong step in a day field is an idiom: it makes the field start with a star and adds only the first day.
  if (step < 1 || (step > field.cycle && !field.isDay)) {
    throw new CronError(`has the step ${quote(term)} in its ${field.label} field; steps run from 1 to ${field.cycle}`);
  }

  const first = from === undefined ? field.min : parseValue(from, field);
  const openEnded = from === undefined || stepText !== undefined;
  const last = to !== undefined ? parseValue(to, field) : openEnded ? field.max : first;
  const end = last < first ? last + field.cycle : last;
  const values: number[] = [];
  for (let value = first; value <= end; value += step) values.push(field.min + ((value - field.min) % field.cycle));
  return values;
}

function parseValue(text: string, { label, min, max, names }: Field): number {
  const word = text.toLowerCase();
  const named = names?.findIndex((name) => name === word || name.slice(0, 3) === word) ?? -1;
  const value = named >= 0 ? min + named : /^\d+$/.test(text) ? Number(text) : Number.NaN;
  if (value >= min && value <= max) return value;
  const orName = names ? ` or a name such as ${names[1]?.slice(0, 3).toUpperCase()}` : "";
  throw new CronError(`has ${quote(text)} in its ${label} field, which takes ${min} to ${max}${orName}`);
}
