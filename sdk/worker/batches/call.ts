import { types } from "node:util";
import type { BatchDefinition } from "../../activities/batch.ts";
import type { Member } from "./member.ts";
import { wrongResults } from "./mistakes.ts";

/** With `threwForSeveral`, nobody knows whose fault it was, and the members are still without results. */
export type CallEnding = { type: "answered" } | { type: "threwForSeveral"; thrown: unknown };

/** Calls the handler once, and gives each member its result. It never rejects. */
export async function callHandler({ handle }: BatchDefinition, members: readonly Member[]): Promise<CallEnding> {
  for (const member of members) member.hold();
  try {
    const returned = await handle(members.map(({ item }) => item));
    await shareOut(returned, members);
  } catch (thrown) {
    if (members.length > 1) return { type: "threwForSeveral", thrown };
    for (const member of members) member.fail(thrown);
  } finally {
    for (const member of members) member.release();
  }
  return { type: "answered" };
}

async function shareOut(returned: unknown, members: readonly Member[]): Promise<void> {
  if (Array.isArray(returned) && returned.length === members.length) {
    await Promise.all(members.map((member, index) => give(member, returned[index])));
    return;
  }
  for (const member of members) member.fail(wrongResults(member.item.ctx.activity, returned, members.length));
  // A promise among them that rejects must not end the process.
  if (Array.isArray(returned)) await Promise.allSettled(returned);
}

/** A result may be a promise, as `items.map(async …)` gives. */
async function give(member: Member, result: unknown): Promise<void> {
  try {
    const value = await result;
    // Under Jest an error may come from another realm.
    if (value instanceof Error || types.isNativeError(value)) member.fail(value);
    else member.succeed(value);
  } catch (error) {
    member.fail(error);
  }
}
