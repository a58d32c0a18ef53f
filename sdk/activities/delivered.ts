/** What a payload carries unchanged, apart from bytes. */
type Json = string | number | boolean | null | undefined | readonly Json[] | { [key: string]: Json };

type Method = (...args: never[]) => unknown;
type Refused = bigint | symbol | Method | ReadonlyMap<unknown, unknown> | ReadonlySet<unknown> | ArrayBufferView;

/**
 * A value as it arrives after JSON: a `Date` is text, a `Buffer` is a `Uint8Array`, an instance has no methods, and
 * what would be refused is `never`.
 * A type that JSON carries unchanged stays as it is.
 */
export type Delivered<Value> = unknown extends Value
  ? Value
  : // biome-ignore lint/suspicious/noConfusingVoidType: a handler that returns nothing has this type.
    Value extends Json | void
    ? Value
    : Value extends Uint8Array
      ? Uint8Array
      : Value extends Refused
        ? never
        : Value extends { toJSON(): infer Written }
          ? Delivered<Written>
          : Value extends readonly unknown[]
            ? DeliveredList<Value>
            : { [Key in keyof Value as CarriedKey<Key, Value[Key]>]: Delivered<Value[Key]> };

/** A plain array has a branch of its own, since only that form lets the compiler follow a recursive type. */
type DeliveredList<List extends readonly unknown[]> = List[number][] extends List
  ? Delivered<List[number]>[]
  : { [Index in keyof List]: Delivered<List[Index]> };

type CarriedKey<Key, Member> = Key extends symbol
  ? never
  : unknown extends Member
    ? Key
    : [Member] extends [Method]
      ? never
      : Key;
