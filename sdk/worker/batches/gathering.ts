import type { BatchDefinition } from "../../activities/batch.ts";
import { Gatherer, type GathererHost } from "./gatherer.ts";
import type { Member } from "./member.ts";
import { tooLarge } from "./mistakes.ts";

/** Puts a member into a batch, and gives its result. */
export type Gather = (definition: BatchDefinition, member: Member) => Promise<unknown>;

/** Keeps a worker's gatherers: one for each batch activity, made when its first task arrives. */
export function gathering(host: GathererHost, concurrency: number): Gather {
  const gatherers = new WeakMap<BatchDefinition, Map<string, Gatherer>>();
  return (definition, member) => {
    const { activity } = member.item.ctx;
    // The worker could not check this as it was made, if a function of the application's wraps the batch.
    if (definition.size > concurrency) {
      member.fail(tooLarge(activity, definition.size, concurrency));
      return member.result;
    }
    const byActivity = gatherers.get(definition) ?? new Map<string, Gatherer>();
    const gatherer = byActivity.get(activity) ?? new Gatherer(definition, host);
    gatherers.set(definition, byActivity.set(activity, gatherer));
    return gatherer.add(member);
  };
}
