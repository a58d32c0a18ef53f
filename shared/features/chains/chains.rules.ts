// Callers hold the id of a chain's first task, so that task is told where the chain has got to.

import type { Owed } from "../../effects/effect.ts";
import { owe } from "../../table/outbox.rules.ts";
import type { RuleContext } from "../../tasks/endings.rules.ts";
import type { Draft, Task } from "../../tasks/task.rules.ts";
import { hasEnded } from "../../tasks/task.rules.ts";

/** Tells the first task of a chain which task is the latest. `expiresAt` is set once that one has ended the chain. */
export interface UpdateChain {
  type: "updateChain";
  namespace: string;
  root: string;
  latest: { id: string; link: number };
  justCreated: boolean;
  expiresAt?: number;
}

/** A later task of a chain tells the first what has become of it. */
export function followChain(task: Draft, { now }: Pick<RuleContext, "now">): Draft {
  if (!task.chain) return task;
  const { root, link } = task.chain;
  const next = task.status.state === "completed" ? task.status.continuedAs : undefined;
  const news = next
    ? { latest: { id: next, link: link + 1 }, justCreated: true }
    : {
        latest: { id: task.id, link },
        justCreated: false,
        expiresAt: hasEnded(task) ? task.status.expiresAt : undefined,
      };
  return owe(task, [{ type: "updateChain", namespace: task.namespace, root, ...news }], now);
}

/** Points the first task of a chain at the latest, and has it expire with the chain's end. Undefined for old news. */
export function trackChain(root: Task, { latest, justCreated, expiresAt }: Owed<"updateChain">): Task | undefined {
  if (root.status.state !== "completed") return undefined;
  const knownLink = root.status.latest?.link ?? root.firstLink ?? 0;
  if (knownLink > latest.link) return undefined;
  // News of a task's creation that comes after its end must not take the expiry away.
  if (knownLink === latest.link && (justCreated || expiresAt === root.status.expiresAt)) return undefined;
  return { ...root, status: { ...root.status, latest, expiresAt } };
}
