import { queueId } from "../../../shared/rules/queue.ts";
import type { World } from "../world/index.ts";
import { BrokenPromise } from "./broken.ts";
import { type Entry, type Ledger, offers, serves, tokensOf } from "./ledger.ts";

/** Well under the 5 s of an address's first check, which would otherwise hide a lost wake-up. */
const PROMPT_MS = 2500;
const LOOK_EVERY_MS = 250;

const hasRoom = (worker?: Entry) =>
  worker?.item.phase.S === "open" &&
  !worker.item.cordoned.BOOL &&
  !worker.item.probe &&
  tokensOf(worker).length < worker.doc.concurrency;

/** For as long as nothing has gone wrong, no parked task may sit beside a free compatible slot. */
export function watchPromptness(world: World, ledger: Ledger, disturbed: () => boolean): void {
  const roomSince = new Map<string, number>();
  const lastStarts = new Map<string, number>();
  let looking = false;

  const look = () => {
    const parked = [...ledger.unfinished.values()].filter(({ doc }) => doc.status.state === "parked");
    looking = parked.length > 0 && roomSince.size > 0;
    for (const { doc: task, at } of parked) {
      if (world.now - at <= PROMPT_MS) continue;
      const { paused, rateLimit, since } = ledger.restraint(task);
      // A task that has lost two workers waits for a worker that has no other like it.
      if (paused || task.losses >= 2) continue;
      // A start time that went unused may have cost one more interval.
      const allowedAt = rateLimit ? (lastStarts.get(queueId(task)) ?? 0) + 2000 / rateLimit.perSecond : 0;
      for (const [id, free] of roomSince) {
        const { doc: worker, item } = ledger.worker(id);
        const waited = world.now - Math.max(at, free, since, allowedAt);
        if (waited <= PROMPT_MS || Number(item.leaseUntil.N) <= world.now) continue;
        if (!serves(worker, task) || !offers(worker, task)) continue;
        if (!disturbed()) {
          world.fail(
            new BrokenPromise(5, `task ${task.id} has been parked for ${waited} ms beside a free slot of ${id}`),
          );
        }
        return;
      }
    }
    if (looking) world.timeline.after(LOOK_EVERY_MS, look);
  };

  ledger.listeners.push(({ kind, before, after }) => {
    if (kind === "W" && !hasRoom(after)) roomSince.delete(before?.doc.id);
    else if (kind === "W" && !hasRoom(before)) roomSince.set(after.doc.id, world.now);
    const { status } = after?.doc ?? {};
    if (status?.state === "running") {
      lastStarts.set(queueId(after.doc), Math.max(status.since, lastStarts.get(queueId(after.doc)) ?? 0));
    }
    if (looking || (kind !== "W" && kind !== "T")) return;
    looking = true;
    world.timeline.after(LOOK_EVERY_MS, look);
  });
}
