import { inspect, types } from "node:util";
import { trim } from "../../shared/protocol/text.ts";

export interface Thrown {
  message: string;
  name?: string;
  /** The error and those within it, each with its own fields and frames. */
  stack?: string;
}

/** An error within another, or the outermost one, whose label is empty. */
interface Part {
  label: "" | "Caused by: " | "Including: ";
  value: unknown;
}

const MESSAGE_LENGTH = 2000;
const STACK_LENGTH = 4000;
const LINE_LENGTH = 240;
const FIELD_LENGTH = 80;
const PARTS_SEARCHED = 100;
/** So many parts are kept from each end, since the root cause comes last. */
const PARTS_AT_EACH_END = 4;

export const isError = (value: unknown): value is Error => types.isNativeError(value) || value instanceof Error;

/**
 * Whatever tells this failure from another, within a task's limits.
 * Anything can be thrown, even a value whose getters throw.
 */
export function describeThrown(thrown: unknown): Thrown {
  try {
    if (!isError(thrown)) return { message: trim(textOf(thrown), MESSAGE_LENGTH) };
    const parts = partsOf(thrown);
    return {
      message: trim(String(thrown.message) || standInMessage(parts), MESSAGE_LENGTH),
      name: trim(String(thrown.name), 200),
      stack: stackOf(parts),
    };
  } catch {
    return { message: "A value was thrown that cannot be described." };
  }
}

const textOf = (value: unknown) => (typeof value === "string" ? value : inspect(value));
const oneLine = (text: string) => trim(text, LINE_LENGTH).replace(/\s+/g, " ");

/** The error, its causes and the members of any AggregateError, depth first and each once. */
function partsOf(thrown: Error): Part[] {
  const parts: Part[] = [];
  const visit = (label: Part["label"], value: unknown) => {
    if (value === undefined || parts.length === PARTS_SEARCHED || parts.some((part) => part.value === value)) return;
    parts.push({ label, value });
    if (!isError(value)) return;
    const members = "errors" in value && Array.isArray(value.errors) ? value.errors : [];
    for (const member of members) visit("Including: ", member);
    visit("Caused by: ", value.cause);
  };
  visit("", thrown);
  return parts;
}

/** For an error with no message, such as Node's when no address of a host takes a connection. */
function standInMessage(parts: Part[]): string {
  const messages = parts.map(({ value }) => (isError(value) ? String(value.message) : textOf(value)));
  const distinct = [...new Set(messages)].filter((message) => message !== "");
  return distinct.join("; ") || parts.flatMap(summaryOf).join(". ");
}

function stackOf(parts: Part[]): string {
  const leftOut = parts.length - 2 * PARTS_AT_EACH_END;
  const kept = leftOut > 0 ? parts.toSpliced(PARTS_AT_EACH_END, leftOut) : parts;
  const note = leftOut > 0 ? `\n(${leftOut} more errors were left out.)` : "";
  const share = Math.floor((STACK_LENGTH - note.length) / kept.length) - 1;
  const sections = kept.map((part) => trim([...summaryOf(part), ...framesOf(part)].join("\n"), share));
  return sections.join("\n") + note;
}

function summaryOf({ label, value }: Part): string[] {
  if (!isError(value)) return [label + oneLine(textOf(value))];
  // A subclass that sets no name of its own is known only by its constructor.
  const name = value.name === "Error" ? value.constructor.name || value.name : value.name;
  const heading = label + oneLine(value.message ? `${name}: ${value.message}` : String(name));
  const fields = fieldsOf(value);
  return fields.length > 0 ? [heading, `With: ${oneLine(fields.join(", "))}`] : [heading];
}

/** Such as `code` and `status`. Objects are left out, since an HTTP client's error holds its request's credentials. */
function fieldsOf(error: Error): string[] {
  return Object.entries(error)
    .filter(([key]) => !["name", "message", "stack", "cause"].includes(key))
    .filter(([, value]) => ["string", "number", "bigint", "boolean"].includes(typeof value))
    .map(([key, value]) => `${key}=${inspect(typeof value === "string" ? trim(value, FIELD_LENGTH) : value)}`);
}

/** The lines of the stack that follow the message. */
function framesOf({ value }: Part): string[] {
  if (!isError(value)) return [];
  const withoutMessage = String(value.stack ?? "").replace(String(value.message), "");
  return withoutMessage.split("\n").slice(1);
}
