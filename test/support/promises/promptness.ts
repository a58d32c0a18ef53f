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
  let looking = false;

  const look = () => {
    const parked = [...ledger.unfinished.values()].filter(({ doc }) => doc.status.state === "parked");
    looking = parked.length > 0 && roomSince.size > 0;
    for (const { doc: task, at } of parked) {
      if (world.now - at <= PROMPT_MS) continue;
      const { paused, rateLimit, since } = ledger.restraint(task);
      // A task that has lost two workers waits for a worker that has no other like it.
      if (paused || rateLimit || task.losses >= 2) continue;
      for (const [id, free] of roomSince) {
        const { doc: worker, item } = ledger.worker(id);
        const waited = world.now - Math.max(at, free, since);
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
    if (looking || (kind !== "W" && kind !== "T")) return;
    looking = true;
    world.timeline.after(LOOK_EVERY_MS, look);
  });
}
