import { isDeepStrictEqual } from "node:util";
import { SECOND } from "../../../shared/protocol/limits.ts";
import { BrokenPromise } from "../promises/index.ts";
import type { Run, World } from "../world/index.ts";
import { excusable, ignoreUntimely } from "./customers.ts";
import { newJobPlot, newWidePlot } from "./job-plots.ts";
import { type Ending, endingOf, type Plot, plotsIn } from "./plots.ts";
import type { Weather } from "./weather.ts";

/** Three seeds in four have jobs of many steps. */
export const hasJobs = (seed: number) => seed % 4 !== 1;

interface Job {
  plot: Plot;
  accepted?: boolean;
  /** Somebody has tried to cancel it, or to run it afresh. */
  cancelled?: boolean;
  startedOver?: boolean;
  /** How many more retries it may need once the world is at rest. */
  retriesLeft: number;
}

/** Producers of nested forks. They cancel and retry their jobs, and approve or cancel the children that wait for that. */
export class Jobs {
  readonly #jobs: Job[] = [];
  /** Approvals and cancels of children that are under way. */
  readonly #errands: Promise<void>[] = [];
  #errandsUnderWay = 0;
  readonly #dice;
  readonly #client;
  readonly #group;

  constructor(
    private readonly world: World,
    private readonly weather: Weather,
  ) {
    const dice = world.dice("jobs");
    this.#dice = dice;
    this.#client = world.client({ role: "producer" });
    this.#group = dice.pick([
      undefined,
      { key: "capped jobs", concurrency: dice.between(1, 2) },
      { key: "ordered jobs", ordered: true },
      { key: "paced jobs", rateLimit: { perSecond: 3 } },
    ]);
    world.runWatchers.add((run) => this.#attend(run));
  }

  get hasErrand(): boolean {
    return this.#errandsUnderWay > 0;
  }

  /** Submits a job, and may meddle with it while it runs. */
  act(): Promise<void> {
    return this.#run(newJobPlot, this.#group);
  }

  /** The same for a fork that is too wide for one bank. */
  actWidely(): Promise<void> {
    return this.#run(newWidePlot);
  }

  /** Does what the jobs still need from their producers once the world is at rest. False if that is nothing. */
  async helpAlong(): Promise<boolean> {
    const errands = this.#errands.splice(0);
    await Promise.all(errands);
    if (errands.length > 0) return true;
    const retried = await Promise.all(this.#accepted.map((job) => this.#retryIfMendable(job)));
    return retried.includes(true);
  }

  async audit(): Promise<void> {
    for (const job of this.#accepted) {
      const { plot } = job;
      const ending = await this.#endingOf(job);
      if (ending.error === "WAIT_TIMEOUT") throw new BrokenPromise(5, `the job ${plot.tag} never ends`);
      if (!isDeepStrictEqual(ending, endingOf(plot)) && !(job.cancelled && ending.error === "CANCELLED")) {
        throw new BrokenPromise(3, `the job ${plot.tag} ended in ${JSON.stringify(ending).slice(0, 300)}`);
      }
      if (job.startedOver) continue;
      for (const { tag, kind } of plotsIn(plot)) {
        const runs = this.world.runs.filter(({ input }) => input?.tag === tag && input.kind === kind);
        const ids = [...new Set(runs.map(({ taskId }) => taskId))];
        if (ids.length > 1) throw new BrokenPromise(3, `the step ${tag} became the tasks ${ids}`);
      }
    }
  }

  get #accepted(): Job[] {
    return this.#jobs.filter(({ accepted }) => accepted);
  }

  async #run(newPlot: typeof newJobPlot, group?: object): Promise<void> {
    const dice = this.#dice;
    const id = `job${this.#jobs.length + 1}`;
    const plot = newPlot(dice, id);
    const job: Job = { plot, retriesLeft: plotsIn(plot).filter(({ kind }) => kind === "mendable").length };
    this.#jobs.push(job);
    const options = { group, retry: { initialDelay: 0 }, maxWorkerLosses: 1000 };
    try {
      await this.#client.submit({ id, queue: "plain", activity: "common", input: plot, ...options });
      job.accepted = true;
      for (let times = dice.pick([0, 1, 1, 2]); times > 0; times--) await this.#meddle(job);
    } catch (error) {
      if (!excusable(error, this.weather)) throw error;
    }
  }

  #endingOf({ plot }: Job): Promise<Ending> {
    return this.#client
      .task(plot.tag)
      .result({ timeout: "1s" })
      .then(
        (result) => ({ result }),
        ({ code }) => ({ error: code }),
      );
  }

  async #meddle(job: Job): Promise<void> {
    const { world } = this;
    const dice = this.#dice;
    const task = this.#client.task(job.plot.tag);
    await world.sleep(dice.between(0, 5 * SECOND));
    if (dice.chance(0.7)) {
      job.cancelled = true;
      await task.cancel();
      await world.sleep(dice.between(0, dice.pick([0, 100, 4 * SECOND])));
    }
    if (dice.chance(0.2)) return;
    const fresh = dice.chance(0.15);
    if (fresh) job.retriesLeft *= 2;
    job.startedOver ||= fresh;
    await task.retry({ fresh }).catch(ignoreUntimely);
  }

  async #retryIfMendable(job: Job): Promise<boolean> {
    const { error } = await this.#endingOf(job);
    const isMendable = ["CHILD_FAILED", "REJECTED"].includes(error) && error !== endingOf(job.plot).error;
    if (!isMendable || job.retriesLeft === 0) return false;
    job.retriesLeft--;
    await this.#client.task(job.plot.tag).retry();
    return true;
  }

  /** Sees to it that a step which is about to wait for somebody is approved or cancelled. */
  #attend({ taskId, input }: Run): void {
    if (!input?.tag?.startsWith("job")) return;
    const task = this.#client.task(taskId);
    const errand = { approval: () => task.resume(input.tag, { key: "go" }), abandoned: () => task.cancel() }[
      input.kind
    ];
    if (!errand) return;
    this.#errandsUnderWay++;
    const running = this.#persist(errand).catch((error) => this.world.fail(error));
    this.#errands.push(running.then(() => void this.#errandsUnderWay--));
  }

  async #persist(errand: () => Promise<unknown>): Promise<void> {
    await this.world.sleep(this.#dice.between(0, 3 * SECOND));
    await errand().catch((error) => (excusable(error, this.weather) ? this.#persist(errand) : ignoreUntimely(error)));
  }
}
