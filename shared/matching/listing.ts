import type { Context } from "../context.ts";
import { after } from "../table/table.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import type { Candidate } from "../tasks/listing.ts";
import { TASKS_PER_PAGE } from "../tasks/listing.ts";
import { placeKey, readPointers } from "./backlog.store.ts";

/** The tasks of one partition of a backlog, as candidates of a listing. `name` stands for the backlog in a position. */
export async function* inOneBacklog(
  ctx: Context,
  address: AddressRef,
  partition: number,
  name: string,
  lastPlace?: string,
) {
  let place = lastPlace;
  do {
    const pointers = await readPointers(ctx.table, address, partition, {
      from: place && after(place),
      limit: TASKS_PER_PAGE,
    });
    const places = pointers.map((pointer) => placeKey(pointer.place));
    yield pointers.map(({ id }, index): Candidate => ({ id, at: [name, places[index] ?? ""] }));
    place = places[TASKS_PER_PAGE - 1];
  } while (place !== undefined);
}
