import { inParallel, together } from "../../parallel.ts";
import { groupBy, sumOf } from "../../protocol/collections.ts";
import { strideOf } from "../../rules/backlog.ts";
import { addressId } from "../../rules/census.ts";
import { advanceTag, inLane, readRows } from "../../store/backlog.ts";
import { readVirtualTime } from "../../store/gates.ts";
import type { Context } from "../context.ts";
import type { Parking } from "./park.ts";

/** Gives each keyed row its fairness tag. Rows without a key cost nothing here. */
export async function assignTags(ctx: Context, parkings: readonly Parking[]): Promise<void> {
  const bands = groupBy(
    parkings.filter(({ row }) => row.place.lane === "keyed"),
    ({ row }) => `${addressId(row.address)}${row.partition}:${row.place.priority}`,
  );
  await inParallel(bands, async (band) => {
    const { address, partition, place } = band[0].row;
    const { priority } = place;
    const [time, [head]] = await together(
      readVirtualTime(ctx.table, { ...address, partition }),
      readRows(ctx.table, address, partition, { ...inLane("keyed", priority), limit: 1 }),
    );
    // An address that is served more slowly than the rest of its queue lags the virtual time; a new key joins its front.
    const floor = Math.min(time[priority]?.keyed ?? 0, head?.place.tag ?? Number.POSITIVE_INFINITY);
    for (const { row } of band) row.place.tag = floor;

    const keyOf = ({ change }: Parking) => change.next.options.fairnessKey ?? "";
    const newcomers = band.filter(({ returning }) => !returning);
    await inParallel(groupBy(newcomers, keyOf), async (share) => {
      const distance = sumOf(share, ({ change }) => strideOf(change.next));
      let tag = await advanceTag(
        ctx.table,
        { address, partition, priority, fairnessKey: keyOf(share[0]) },
        floor,
        distance,
      );
      for (const { row, change } of share) {
        tag += strideOf(change.next);
        row.place.tag = tag;
      }
    });
  });
}
