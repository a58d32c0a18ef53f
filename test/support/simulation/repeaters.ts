import { equal, ok } from "node:assert";
import type { World } from "../world/index.ts";
import { excusable } from "./customers.ts";
import { newPlot } from "./plots.ts";
import type { Weather } from "./weather.ts";

interface Submit {
  /** Also the tag of its input. */
  id: string;
  use: "unique" | "debounce";
  sentAt: number;
  acceptedAt?: number;
  /** The task that it was answered with. */
  taskId?: string;
}

const KINDS = ["plain", "plain", "flaky", "rejected", "sleeper", "chain", "fork"] as const;
const KEY = "report";

/** Producers who submit the same work again and again, under one unique key and one debounce key. */
export class Repeaters {
  readonly #submits: Submit[] = [];
  readonly #cancelled = new Set<string>();
  readonly #dice;
  readonly #client;
  readonly #options;

  constructor(
    private readonly world: World,
    private readonly weather: Weather,
  ) {
    const dice = world.dice("repeaters");
    const group = dice.pick([undefined, { key: "repeated", concurrency: 1 }]);
    const debounce = { key: KEY, window: dice.pick(["100ms", "1s"]), maxWait: dice.pick([undefined, "1500ms"]) };
    this.#dice = dice;
    this.#client = world.client({ role: "producer" });
    this.#options = { unique: { unique: { key: KEY }, group }, debounce: { debounce, group } };
  }

  /** Submits a few times under one of the keys, at once or nearly so, and now and then cancels what it was given. */
  async act(): Promise<void> {
    const dice = this.#dice;
    const use = dice.pick(["unique", "debounce", "debounce"] as const);
    const submitSoon = async () => {
      await this.world.sleep(dice.between(0, dice.pick([10, 2500])));
      await this.#submit(use).catch((error) => excusable(error, this.weather) || Promise.reject(error));
    };
    await Promise.all(Array.from({ length: dice.between(2, 4) }, submitSoon));
  }

  async audit(): Promise<void> {
    for (const submit of this.#submits.filter(({ taskId }) => taskId !== undefined)) {
      const { id, use, taskId, sentAt } = submit;
      const task = await this.#client.task(taskId).describe();
      equal(task[`${use}Key`], KEY, `${id} was answered with ${taskId}, which does not have its key`);
      if (this.#cancelled.has(taskId)) continue;
      const tag = this.world.runs.findLast((run) => run.taskId === taskId)?.input.tag;
      ok(tag, `${id} was answered with ${taskId}, which never ran`);
      if (use === "unique" || tag === id) continue;
      const { acceptedAt = Number.POSITIVE_INFINITY } = this.#submits.find((other) => other.id === tag);
      ok(acceptedAt >= sentAt, `the input of ${id} was ignored: ${taskId} ran with the earlier one of ${tag}`);
    }
  }

  async #submit(use: Submit["use"]): Promise<void> {
    const dice = this.#dice;
    const id = `k${this.#submits.length + 1}`;
    const submit: Submit = { id, use, sentAt: this.world.now };
    this.#submits.push(submit);
    const input = newPlot(dice, id, dice.pick(KINDS));
    const work = { id, queue: "plain", activity: "common", input, retry: { initialDelay: 0 }, maxWorkerLosses: 1000 };
    const task = await this.#client.submit({ ...work, ...this.#options[use] });
    Object.assign(submit, { acceptedAt: this.world.now, taskId: task.id });
    if (!dice.chance(0.1)) return;
    this.#cancelled.add(task.id);
    await task.cancel();
  }
}
