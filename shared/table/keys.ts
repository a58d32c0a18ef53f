export interface Key {
  pk: string;
  sk: string;
}

/** Joins key parts with `#`. Each is escaped, so that no two lists of parts give the same key. */
export function joinKey(...parts: (string | number)[]): string {
  return parts.map((part) => String(part).replace(/[\\#]/g, (char) => (char === "#" ? "\\h" : "\\\\"))).join("#");
}

export function splitKey(key: string): string[] {
  return key.split("#").map((part) => part.replace(/\\[\\h]/g, (pair) => (pair === "\\h" ? "#" : "\\")));
}

/** A non-negative whole number as text that sorts in numeric order. Nine digits hold any time. */
export const sortable = (value: number, digits = 9): string => Math.floor(value).toString(36).padStart(digits, "0");

/** The first part of a partition key says what type of item it is. */
export const prefixOf = (key: Key): string => key.pk.split("#", 1)[0] ?? "";

export const keyId = ({ pk, sk }: Key): string => `${pk.length}:${pk}${sk}`;
