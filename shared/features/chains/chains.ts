import type { Context } from "../../context.ts";
import type { Effect, Owed } from "../../effects/effect.ts";
import { inParallel } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { TASK, taskKey } from "../../tasks/task.store.ts";
import { trackChain } from "./chains.rules.ts";

/** Tells the first tasks of chains what has become of their later ones. */
export async function updateChains(ctx: Context, updates: readonly Owed<"updateChain">[]): Promise<Effect[]> {
  // Updates to one chain are applied in the order in which they were stored.
  const chains = groupBy(updates, ({ namespace, root }) => JSON.stringify([namespace, root]));
  await inParallel(chains, async (ofChain) => {
    for (const update of ofChain) {
      const key = taskKey({ namespace: update.namespace, id: update.root });
      await ctx.table.change(TASK, key, (root) => (root && "id" in root ? trackChain(root, update) : undefined));
    }
  });
  return [];
}
