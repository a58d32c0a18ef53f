import { equal, ok } from "node:assert";
import { isoTime } from "../../../shared/protocol/clock.ts";
import { MINUTE } from "../../../shared/protocol/limits.ts";
import type { World } from "../world/index.ts";
import { excusable } from "./customers.ts";
import { newPlot, plotsIn } from "./plots.ts";
import { MAX_SKEW_MS, type Weather } from "./weather.ts";

const NAME = "series";
const LOOK_EVERY_MS = 5000;

/** A schedule that fires every minute, and a sequence that is appended to. */
export class Series {
  readonly #dice;
  readonly #client;
  /** The tags that an append was told are at each index. */
  readonly #appended = new Map<number, string>();
  #serial = 0;
  #checkpoint = 0;
  #firingSince = 0;

  constructor(
    private readonly world: World,
    private readonly weather: Weather,
  ) {
    this.#dice = world.dice("series");
    this.#client = world.client();
  }

  async begin(): Promise<void> {
    const dice = this.#dice;
    const task = { name: NAME, activity: "common", maxWorkerLosses: 1000 };
    const input = newPlot(dice, "occurrence", "plain");
    const overlap = dice.pick(["allow", "skip"]);
    await this.#client.schedules.put({ ...task, queue: "plain", cron: "* * * * *", input, overlap });
    this.#firingSince = this.world.now;
    await this.#client.sequences.create({ ...task, queue: "wide", concurrency: dice.between(1, 3), maxAhead: 4 });
  }

  async act(): Promise<void> {
    const dice = this.#dice;
    const plot = () => newPlot(dice, `item${++this.#serial}`, dice.pick(["plain", "plain", "flaky", "chain", "fork"]));
    const inputs = Array.from({ length: dice.between(1, 3) }, plot);
    try {
      const { first } = await this.#client.sequences.append(NAME, inputs);
      for (const [offset, { tag }] of inputs.entries()) {
        ok(!this.#appended.has(first + offset), `Index ${first + offset} was given out twice`);
        this.#appended.set(first + offset, tag);
      }
      await this.#describe();
    } catch (error) {
      if (!excusable(error, this.weather)) throw error;
    }
  }

  async end(): Promise<void> {
    const until = this.world.now;
    for (let waited = 0, owed = await this.#unaccounted(until); owed.length > 0; waited += LOOK_EVERY_MS) {
      ok(waited < 12 * MINUTE, `Occurrences neither ran nor were recorded as skipped: ${owed}`);
      await this.world.sleep(LOOK_EVERY_MS);
      owed = await this.#unaccounted(until);
    }
    await this.#client.schedules.pause(NAME);
    const finished = ({ head, checkpoint }) => head === checkpoint;
    await this.world.until(() => this.world.sleep("2s").then(() => this.#describe().then(finished)), { within: "15m" });
  }

  async audit(): Promise<void> {
    const { runs } = this.world;
    const { head, taskIdPrefix } = await this.#describe();
    const tags = new Set();
    for (let index = 1; index <= head; index++) {
      const tag = runs.find(({ taskId }) => taskId === taskIdPrefix + index)?.input.tag;
      ok(tag && !tags.has(tag), `Item ${index} of the sequence is missing or a repeat`);
      equal(tag, this.#appended.get(index) ?? tag, `Item ${index} of the sequence has another's input`);
      tags.add(tag);
    }
  }

  /** The occurrences up to `until` that have neither run nor been recorded as skipped. */
  async #unaccounted(until: number): Promise<string[]> {
    const { runs, events } = this.world;
    const { recentSkips } = await this.#client.schedules.describe(NAME);
    const published = events.filter(({ type }) => type === "ScheduleSkipped").map(({ detail }) => detail);
    const skips = [...recentSkips, ...published];
    const times: string[] = [];
    const first = Math.ceil((this.#firingSince + MAX_SKEW_MS) / MINUTE) * MINUTE;
    for (let at = first; at <= until; at += MINUTE) times.push(isoTime(at));
    return times
      .filter((time) => !runs.some(({ taskId }) => taskId === `sched:${NAME}:${time.replace(/[-:]|\.000/g, "")}`))
      .filter((time) => !skips.some(({ from, to }) => from <= time && time <= to));
  }

  async #describe() {
    const known = this.#checkpoint;
    const sequence = await this.#client.sequences.describe(NAME);
    ok(sequence.checkpoint >= known, "The sequence's checkpoint went back");
    for (let index = known + 1; index <= sequence.checkpoint; index++) {
      const { runs } = this.world;
      const plot = runs.find(({ taskId }) => taskId === sequence.taskIdPrefix + index)?.input;
      const ended = plot && plotsIn(plot).every(({ tag }) => runs.some((run) => run.input?.tag === tag && run.endedAt));
      ok(ended, `The checkpoint passed item ${index}, which has not run`);
    }
    this.#checkpoint = Math.max(this.#checkpoint, sequence.checkpoint);
    return sequence;
  }
}
