import type { World } from "../world/index.ts";
import { BrokenPromise, type Complaint } from "./broken.ts";
import type { Entry, Ledger } from "./ledger.ts";

const mentions = ({ item }: Entry, key: string) => item.doc?.S?.includes(`${key}.`);

/** Promise 1 for the bucket: no object goes while a task or a schedule refers to it, and no task finds its payload lost. */
export function watchObjects(world: World, ledger: Ledger): void {
  const isKept = ({ doc }: Entry) => !doc.erasedUntil && (doc.outbox || !(doc.status?.expiresAt <= world.now));
  world.bucket.deletionWatchers.add((key) => {
    const holder = [...ledger.all("T"), ...ledger.all("C")].find((entry) => mentions(entry, key) && isKept(entry));
    if (holder)
      world.fail(new BrokenPromise(1, `the object ${key} was deleted while ${holder.item.pk.S} referred to it`));
  });
  ledger.listeners.push(({ kind, after }) => {
    const error = kind === "T" && (after?.doc.status?.error ?? after?.doc.lastError);
    const isLost = error && (error.code === "PAYLOAD_LOST" || error.message.includes("The payload cannot be read"));
    if (isLost) world.fail(new BrokenPromise(1, `task ${after.doc.id} lost a payload: ${error.message}`));
  });
}

/** Promise 6 for the bucket, once every task is past its retention: only a schedule or a sequence may still have an object. */
export function* strayObjects(world: World, ledger: Ledger): Generator<Complaint> {
  const keys = [...world.bucket.objects.keys(), ...ledger.all("O").map(({ item }) => item.pk.S.slice("O#".length))];
  const holders = [...ledger.all("C"), ...ledger.all("SI")];
  for (const key of keys) {
    if (!holders.some((entry) => mentions(entry, key)))
      yield [6, `the object ${key}, or its record, has outlasted its task`];
  }
}
