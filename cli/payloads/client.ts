import { AS_WRITTEN } from "../../sdk/connection/internals.ts";
import { Client, type ClientOptions } from "../../sdk/index.ts";

/** A client that gives every payload as the `WrittenJson` that was stored. */
export function exactClient(options: ClientOptions): Client {
  const exact = { ...options, [AS_WRITTEN]: true };
  return new Client(exact);
}
