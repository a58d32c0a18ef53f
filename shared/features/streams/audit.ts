import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import type { Stored } from "../../table/table.ts";
import { auditAnnex, type Head } from "../../tasks/annexes.ts";
import { endOfChain } from "../../tasks/chains.ts";
import { needsStream } from "./stream.rules.ts";

/** Removes a stream whose chain has gone or never took it up. */
export function auditStream(ctx: Context, head: Stored<Head>): Promise<Effect[]> {
  return auditAnnex(ctx, head, async (first, id) => {
    const { task } = await endOfChain(ctx, first);
    return task && needsStream(task, id) ? task : undefined;
  });
}
