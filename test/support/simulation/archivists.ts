import { deepStrictEqual, ok } from "node:assert";
import { isDeepStrictEqual } from "node:util";
import { SECOND } from "../../../shared/protocol/limits.ts";
import { BrokenPromise } from "../promises/index.ts";
import type { World } from "../world/index.ts";
import { excusable, ignoreUntimely } from "./customers.ts";
import { newPlot, type Plot, plotsIn, resultOf } from "./plots.ts";
import type { Weather } from "./weather.ts";

export const hasArchivists = (seed: number) => seed % 3 === 1;

const KINDS = ["plain", "flaky", "sleeper", "chain", "fork", "fork", "rejected"] as const;
const LARGE_LENGTH = 257 * 1024;

interface Dossier {
  id: string;
  plot: Plot;
  /** It stands in the job's payloads, tags and keys, and in no id. */
  secret: string;
  /** Whether a delete has been sent, and whether one has been answered. */
  deletion?: "sent" | "answered";
}

/** Producers whose payloads are objects, and who delete some of their jobs at any moment. */
export class Archivists {
  readonly #dice;
  readonly #client;
  readonly #accepted: Dossier[] = [];
  #count = 0;

  constructor(
    private readonly world: World,
    private readonly weather: Weather,
  ) {
    this.#dice = world.dice("archivists");
    this.#client = world.client({ role: "producer" });
  }

  act(): Promise<void> {
    return this.#run().catch((error) => (excusable(error, this.weather) ? undefined : ignoreUntimely(error)));
  }

  /** At rest, a job that nobody deleted has its whole result. Without faults, nothing is left of one that was deleted. */
  async audit(): Promise<void> {
    for (const { id, plot, deletion } of this.#accepted) {
      if (deletion === "sent") continue;
      const isGone = () =>
        this.#client
          .task(id)
          .describe()
          .then(
            () => false,
            ({ code }) => code === "NOT_FOUND",
          );
      if (deletion) await this.world.until(isGone);
      else if (plot.kind !== "rejected") {
        ok(
          isDeepStrictEqual(await this.#client.task(id).result({ timeout: "5s" }), resultOf(plot)),
          `${id} has the wrong result`,
        );
      }
    }
    if (this.weather.fair)
      await this.world.until(() => this.#traces().length === 0, { within: "10s" }).catch(() => this.auditTraces());
  }

  /** A function that dies may leave a payload or a tag's entry to its audit, so this is for when those have come. */
  auditTraces(): void {
    const [trace] = this.#traces();
    if (trace) throw new BrokenPromise(6, `${trace} has data of a job that was deleted`);
  }

  #traces(): string[] {
    const secrets = this.#accepted.filter(({ deletion }) => deletion === "answered").map(({ secret }) => secret);
    const items = this.world.table.dump().map((item) => [`${item.pk.S} ${item.sk.S}`, JSON.stringify(item)]);
    const places = [...items, ...this.world.bucket.objects];
    return places.filter(([, content]) => secrets.some((secret) => content.includes(secret))).map(([name]) => name);
  }

  async #run(): Promise<void> {
    const dice = this.#dice;
    const id = `dossier${++this.#count}`;
    const secret = `secret-${this.#count}-`;
    const plot = newPlot(dice, id, dice.pick(KINDS));
    for (const part of plotsIn(plot))
      part.padding = secret.padEnd(dice.pick([20, 3000, LARGE_LENGTH, LARGE_LENGTH]), "p");
    const undo = { ...newPlot(dice, `${id}.undo`, "plain"), padding: plot.padding };
    const extras = dice.pick([{}, { cleanup: { activity: "common", input: undo } }, { unique: { key: secret } }]);
    const options = { tags: { secret }, retention: "1h", retry: { initialDelay: 0 }, maxWorkerLosses: 1000, ...extras };
    const input = { ...plot, books: dice.chance(0.2) || undefined };
    const submit = () => this.#client.submit({ id, queue: "plain", activity: "common", input, ...options });
    const [task] = await Promise.all(dice.chance(0.3) ? [submit(), submit()] : [submit()]);
    const dossier: Dossier = { id, plot, secret };
    this.#accepted.push(dossier);
    if (dice.chance(0.4)) return;

    await this.world.sleep(dice.between(0, dice.pick([200, 6 * SECOND])));
    dossier.deletion = "sent";
    const retrying = dice.chance(0.3) && task.retry().catch(() => {});
    const { pending } = await task.delete();
    dossier.deletion = "answered";
    await retrying;
    if (pending) return;
    const resent = await submit().catch(({ code }) => code);
    if (resent !== "UNAVAILABLE") deepStrictEqual(resent, "ID_CONFLICT");
  }
}
