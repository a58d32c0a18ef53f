import { EventEmitter } from "node:events";

/** Whether the object is an instance of a class of the application's, whose other members are its state. */
export const isInstance = (holder: object): boolean => prototypesOf(holder).length > 0;

/** An object's own enumerable properties, and the methods of its classes. No accessor of a class is run. */
export function membersOf(holder: object): [name: string, value: unknown][] {
  const members = new Map<string, unknown>();
  for (const prototype of prototypesOf(holder).reverse()) {
    for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
      if (name !== "constructor") members.set(name, value);
    }
  }
  for (const [name, value] of Object.entries(holder)) members.set(name, value);
  return [...members];
}

/** The nearest comes first. Those of JavaScript and of an emitter, with `toString` and `on`, are left out. */
function prototypesOf(holder: object): object[] {
  const prototype: object | null = Object.getPrototypeOf(holder);
  if (prototype === null || prototype === EventEmitter.prototype || isBuiltIn(prototype)) return [];
  return [prototype, ...prototypesOf(prototype)];
}

/** Under Jest an object may come from another realm, so this cannot compare with `Object.prototype`. */
function isBuiltIn(prototype: object): boolean {
  return Object.hasOwn(prototype, "constructor") && String(prototype.constructor).endsWith("{ [native code] }");
}
