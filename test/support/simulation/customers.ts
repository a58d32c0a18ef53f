import { deepStrictEqual, ok } from "node:assert";
import { collect } from "../../../cli/output/listing.ts";
import { SECOND } from "../../../shared/protocol/limits.ts";
import type { World } from "../world/index.ts";
import type { Audience } from "./audience.ts";
import { QUEUES } from "./fleet.ts";
import { BREAKDOWN, KINDS, newPlot, type Plot, resultOf } from "./plots.ts";
import { MAX_SKEW_MS, type Weather } from "./weather.ts";

interface Order {
  id: string;
  request: {
    queue: string;
    activity: string;
    input: Plot;
    runAt?: Date;
    scheduleToStartTimeout?: string;
    tags?: Record<string, string>;
  };
  accepted?: boolean;
  cancelled?: boolean;
  /** A retry by hand or a `runNow` runs a task at once, whatever its `runAt`. */
  revived?: boolean;
}

/** Whether a caller has to expect this error. */
export const excusable = (error, weather: Weather) =>
  error.code === "NOT_ACCEPTING" || (error.code === "UNAVAILABLE" && !weather.fair);

/** Producers: they submit tasks in every way, meddle with them, and in the end ask what became of each. */
export class Customers {
  readonly orders: Order[] = [];
  readonly #dice;
  /** Headers and tags have dice of their own, so that they do not change which orders a seed places. */
  readonly #metadataDice;
  readonly #client;
  readonly #operator;
  #serial = 0;

  constructor(
    private readonly world: World,
    private readonly weather: Weather,
    private readonly audience?: Audience,
  ) {
    this.#dice = world.dice("customers");
    this.#metadataDice = world.dice("metadata");
    this.#client = world.client({ role: "producer" });
    this.#operator = world.client();
  }

  /** Does one thing that a producer might do. */
  async act(only?: "meddle"): Promise<void> {
    const roll = this.#dice.random();
    try {
      if (only) await this.#meddle();
      else if (roll < 0.45) await this.#submit();
      else if (roll < 0.6)
        await this.#submitMany(Array.from({ length: this.#dice.between(2, 4) }, () => this.#newOrder()));
      else if (roll < 0.7) this.#sendToIntake();
      else if (roll < 0.8) await this.#ask();
      else await this.#meddle();
    } catch (error) {
      if (!excusable(error, this.weather)) throw error;
    }
  }

  /** Submits many plain tasks at once, some of which will not wait long. */
  async flood(count: number, queues: readonly string[], options = {}): Promise<void> {
    const dice = this.#dice;
    const orders = Array.from({ length: count }, () => this.#newOrder("plain"));
    for (const { request } of orders) Object.assign(request, { queue: dice.pick(queues), activity: "common" }, options);
    await this.#submitMany(orders).catch((error) => {
      if (!excusable(error, this.weather)) throw error;
    });
  }

  /** Submits some tasks with `options`: in one request, one after another, or through the intake queue. */
  async submitSeveral(count: number, options: object, kind?: Plot["kind"]): Promise<void> {
    const orders = Array.from({ length: count }, () => this.#newOrder(kind));
    for (const { request } of orders) Object.assign(request, options);
    const roll = this.#dice.random();
    try {
      if (roll < 0.45) await this.#submitMany(orders);
      else if (roll < 0.9) for (const order of orders) await this.#submit(order);
      else for (const order of orders) this.#sendToIntake(order);
    } catch (error) {
      if (!excusable(error, this.weather)) throw error;
    }
  }

  /** Gives every approval that is still owed. */
  async approveAll(): Promise<void> {
    await Promise.all(
      this.orders.filter(({ request }) => request.input.kind === "approval").map((order) => this.#approve(order)),
    );
  }

  async audit(): Promise<void> {
    for (const order of this.orders) {
      const { id, request } = order;
      const runs = this.world.runs.filter(({ input }) => input?.tag === id);
      const slack = this.weather.hazards.has("skewed clocks") ? MAX_SKEW_MS : 0;
      ok(
        order.revived || runs.every(({ startedAt }) => startedAt >= Number(request.runAt ?? 0) - slack),
        `${id} started early`,
      );
      const taskIds = new Set(runs.map(({ taskId }) => taskId));
      ok(taskIds.size <= (request.input.kind === "chain" ? 2 : 1), `${id} became the tasks ${[...taskIds]}`);
      if (!order.accepted) continue;
      if (request.tags) ok(await this.#isListed(order), `${id} is not listed once by its tags`);
      const task = this.#client.task(id);
      if (request.activity === "unserved" && (await task.describe()).state === "parked") continue;
      // The check at rest has seen that whoever still waits has to: an unserved task keeps its permit, and machines go.
      if ("group" in request && (await this.#waits(id, ({ waitsForGroup }) => waitsForGroup))) continue;
      if (request.activity === "render" && (await this.#waits(id, ({ state }) => state === "parked"))) continue;
      // With `retry.for`, a task that only broken machines can run goes on trying them for a day.
      const isTryingOn = ({ state, error }) => state === "delayed" && error?.message === BREAKDOWN;
      if (request.input.kind === "patient" && (await this.#waits(id, isTryingOn))) continue;
      await task.result({ timeout: "1s" }).then(
        (result) => deepStrictEqual(result, resultOf(request.input), `${id} has the wrong result`),
        (error) =>
          ok(this.#mayFail(order, error), `${id} (${request.input.kind}) ended in ${error.code}: ${error.message}`),
      );
    }
  }

  /** Whether the step at which a job stands, or a child that it waits for, is in some state. */
  async #waits(id: string, isInState: (description) => boolean): Promise<boolean> {
    const description = await this.#client.task(id).describe({ follow: true });
    const ofChildren = await Promise.all(
      description.waitsForChildren?.map((child) => this.#waits(child, isInState)) ?? [],
    );
    return isInState(description) || ofChildren.includes(true);
  }

  async #isListed({ id, request: { tags } }: Order): Promise<boolean> {
    const listed = await collect(this.#operator.tasks.list({ tags }));
    return listed.filter((task) => task.id === id).length === 1;
  }

  #mayFail({ request, cancelled }: Order, error): boolean {
    const isChildUnserved = error.code === "CHILD_FAILED" && error.details.error.code === "WORKER_UNAVAILABLE";
    const { code } = isChildUnserved ? error.details.error : error;
    const kind = KINDS[request.input.kind];
    if (code === kind.error) return true;
    // The promises have seen that it went back to a broken machine only if it had no other.
    if (code === "ACTIVITY_FAILED" && error.message.includes(BREAKDOWN)) return request.activity === "render";
    if (code === "CANCELLED") return Boolean(cancelled);
    if (code === "WORKER_UNAVAILABLE") return request.queue === "impatient" || "scheduleToStartTimeout" in request;
    // A short timeout may catch every attempt, if faults hold each one up.
    return code === "TIMED_OUT" && "options" in kind && !this.weather.fair;
  }

  #newOrder(kind?: Plot["kind"]): Order {
    const dice = this.#dice;
    const id = `t${++this.#serial}`;
    const trace = this.#metadataDice.chance(0.2) ? id.repeat(this.#metadataDice.pick([1, 500])) : undefined;
    const talks = this.audience && !kind && this.#metadataDice.chance(0.4) ? true : undefined;
    const input = { ...newPlot(dice, id, kind), trace, talks };
    const sometimes = (chance: number, options: object) => (dice.chance(chance) ? options : {});
    const request = {
      id,
      queue: dice.pick(QUEUES),
      activity: dice.chance(0.03) ? "unserved" : dice.pick(["common", "common", "rare"]),
      input,
      retry: { initialDelay: dice.pick(["0s", "0s", "500ms"]) },
      maxWorkerLosses: 1000,
      ...KINDS[input.kind].options,
      ...(trace && { headers: { trace } }),
      ...(this.#metadataDice.chance(0.15) && { tags: { order: id, shop: "a" } }),
      ...sometimes(0.1, { node: "north" }),
      ...sometimes(0.3, { priority: dice.between(1, 5) }),
      ...sometimes(0.3, { fairnessKey: dice.pick(["a", "b"]), fairnessWeight: dice.pick([1, 3]) }),
      ...sometimes(0.15, { runAt: new Date(this.world.now + dice.between(1, 10 * SECOND)) }),
      ...sometimes(0.08, { scheduleToStartTimeout: "4s" }),
    };
    const order = { id, request };
    this.orders.push(order);
    return order;
  }

  async #submit(order = this.#newOrder()): Promise<void> {
    const submit = async () => {
      await this.#client.submit(order.request);
      this.#accept(order);
    };
    await Promise.all(this.#dice.chance(0.15) ? [submit(), submit()] : [submit()]);
  }

  async #submitMany(orders: Order[]): Promise<void> {
    const answers = await this.#client.submitMany(orders.map(({ request }) => request));
    for (const [index, answer] of answers.entries()) {
      if (!answer.ok && !excusable(answer.error, this.weather)) throw answer.error;
      if (answer.ok) this.#accept(orders[index]);
    }
  }

  #accept(order: Order): void {
    if (!order.accepted) this.audience?.attend(order.id, order.request.input.talks === true);
    order.accepted = true;
  }

  #sendToIntake(order = this.#newOrder()): void {
    this.world.queues.intake.send(order.request);
    order.accepted = true;
  }

  async #ask(): Promise<void> {
    const dice = this.#dice;
    const input = newPlot(dice, `ask${++this.#serial}`, "plain");
    const request = { queue: dice.pick(QUEUES), activity: "common", input, timeout: dice.pick(["2s", "10s"]) };
    await this.#client[dice.pick(["call", "query"])](request).then(
      (answer) => deepStrictEqual(answer, resultOf(input)),
      (error) => {
        const unanswered = ["WORKER_UNAVAILABLE", "NO_RECENT_POLLER", "TIMED_OUT", "WAIT_TIMEOUT", "WORKER_LOST"];
        if (!unanswered.includes(error.code)) throw error;
      },
    );
  }

  async #meddle(): Promise<void> {
    const order = this.#dice.pick(this.orders.slice(-8));
    if (!order) return;
    const task = this.#client.task(order.id);
    if (order.request.input.kind === "approval") return this.#approve(order);
    if (KINDS[order.request.input.kind].error) {
      const changes = this.#dice.pick([{}, { input: order.request.input, fresh: true }]);
      return task.retry(changes).catch(ignoreUntimely);
    }
    if (this.#dice.chance(0.3)) {
      order.revived = true;
      return task.runNow().catch(ignoreUntimely);
    }
    order.cancelled = true;
    await task.cancel().catch(ignoreUntimely);
    if (!this.#dice.chance(0.5)) return;
    order.revived = true;
    await task.retry().catch(ignoreUntimely);
  }

  async #approve({ id }: Order): Promise<void> {
    await this.#client.task(id).resume(id, { key: "go" }).catch(ignoreUntimely);
  }
}

/** The task is not there yet, or not in a state for that. */
export function ignoreUntimely(error): void {
  if (error.code !== "NOT_FOUND" && error.code !== "INVALID_STATE") throw error;
}
