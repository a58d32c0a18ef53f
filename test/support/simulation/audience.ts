import { isDeepStrictEqual } from "node:util";
import { groupBy } from "../../../shared/protocol/collections.ts";
import { SECOND } from "../../../shared/protocol/limits.ts";
import { BrokenPromise } from "../promises/index.ts";
import type { World } from "../world/index.ts";
import type { Weather } from "./weather.ts";

export const hasAudience = (seed: number) => seed % 11 < 6;

/** Far less than the 15 s between the polls that make up for lost news. */
const PROMPT_MS = 4 * SECOND;

/** What a talking handler emits: its run, and how many chunks that run had emitted before. */
interface Word {
  run: string;
  count: number;
}

/** How many words a run emits before its work, and how many after. */
const WORDS = 2;

/** Emits words around a handler's work. */
export async function talking(ctx, work: () => Promise<unknown>): Promise<void> {
  const say = (first: number) => {
    for (let count = first; count < first + WORDS; count++) void ctx.emit({ run: `${ctx.taskId} ${ctx.run}`, count });
  };
  say(0);
  await work();
  say(WORDS);
}

/** Clients that wait for results and read streams while the jobs run. They hold what they hear to the table. */
export class Audience {
  readonly #dice;
  readonly #clients;
  readonly #leaving = new AbortController();
  readonly #waits: Promise<void>[] = [];
  readonly #talkers: { id: string; heard: object[] }[] = [];
  /** By the id of a chain's first task, each time that the chain has ended. */
  readonly #endings = new Map<string, { at: number; code: string; retriedAt?: number }[]>();
  /** The runs whose outcomes were taken, and were no failures. */
  readonly #goodRuns = new Set<string>();

  constructor(
    private readonly world: World,
    private readonly weather: Weather,
  ) {
    this.#dice = world.dice("audience");
    this.#clients = [world.client({ role: "producer" }), world.client({ role: "producer" })];
    world.table.watchers.add((before, after) => {
      if (after?.pk.S.startsWith("T#"))
        this.#taskChanged(...[before, after].map((item) => JSON.parse(item?.doc.S ?? "{}")));
    });
  }

  /** Perhaps begins to follow a job that has been accepted. */
  attend(id: string, talks: boolean): void {
    const dice = this.#dice;
    const later = (follow: (task) => Promise<void>) => {
      const task = dice.pick(this.#clients).task(id);
      const waiting = this.world.sleep(dice.between(0, 3 * SECOND)).then(() => follow(task));
      this.#waits.push(
        waiting.catch((error) => void (error === this.#leaving.signal.reason || this.world.fail(error))),
      );
    };
    if (talks) later((task) => this.#listenTo(task));
    if (dice.chance(0.3)) later((task) => this.#waitFor(task));
  }

  /** Gives lost news time to be made up for, ends the waits that are left, and reads each stream again. */
  async audit(): Promise<void> {
    await Promise.race([Promise.all(this.#waits), this.world.sleep(this.weather.fair ? PROMPT_MS : 45 * SECOND)]);
    this.#leaving.abort();
    await Promise.all(this.#waits);
    for (const { id, heard } of this.#talkers) {
      const all = [];
      await this.#read(this.world.client().task(id), all, { timeout: "2s" });
      const isPrefix = isDeepStrictEqual(heard, all.slice(0, heard.length));
      this.#require(isPrefix, 3, `a live reader and a late one were given different chunks of ${id}`);
      this.#checkWords(id, all);
    }
  }

  #require(holds: unknown, promise: 3 | 5, what: string): void {
    if (!holds) throw new BrokenPromise(promise, what);
  }

  #taskChanged(before, task): void {
    if (!task.status) return;
    const { status } = task;
    const id = task.chain?.root ?? task.id;
    const endings = this.#endings.get(id) ?? [];
    this.#endings.set(id, endings);
    const [hadEnded, hasEnded] = [before, task].map((one) => one.status?.at !== undefined);
    if (hadEnded && !hasEnded) endings.at(-1).retriedAt = this.world.now;
    if (!hadEnded && hasEnded && !status.continuedAs) {
      endings.push({ at: this.world.now, code: status.error?.code ?? status.state.toUpperCase() });
    }
    if (before.status?.state !== "running" || status.token === before.status.token) return;
    const hasFailed = task.history?.at(-1)?.run === before.run;
    const tookEarlyResume = task.resumes?.pending.length < before.resumes?.pending.length;
    const isGood = !hasFailed && (tookEarlyResume || ["completed", "suspended", "delayed"].includes(status.state));
    if (isGood) this.#goodRuns.add(`${task.id} ${before.run}`);
  }

  /** What a client is told must be an ending that the job had at some time during the wait, and must come promptly. */
  async #hold(id: string, waiting: Promise<unknown>): Promise<void> {
    const { world } = this;
    const began = world.now;
    const code = await waiting.then(
      () => "COMPLETED",
      (error) => (error === this.#leaving.signal.reason ? undefined : error.code),
    );
    const endings = (this.#endings.get(id) ?? []).filter(({ retriedAt = world.now }) => retriedAt >= began);
    const lasting = endings.find(({ retriedAt }) => retriedAt === undefined);
    if (code === undefined) return this.#require(!lasting, 5, `${id} has ended, and a client still waits for it`);
    this.#require(
      endings.some((ending) => ending.code === code),
      3,
      `a client was told that ${id} ended as ${code}`,
    );
    const lateMs = world.now - Math.max(began, endings.at(-1).at);
    this.#require(!this.weather.fair || lateMs < PROMPT_MS, 5, `a client heard of the end of ${id} after ${lateMs} ms`);
  }

  #waitFor(task): Promise<void> {
    return this.#hold(task.id, task.result({ signal: this.#leaving.signal }));
  }

  #listenTo(task): Promise<void> {
    const heard = [];
    this.#talkers.push({ id: task.id, heard });
    const listen = async () => {
      for await (const chunk of task.stream({ signal: this.#leaving.signal })) heard.push(chunk);
    };
    return this.#hold(task.id, listen());
  }

  /** How the stream ends was checked with its live reader. */
  async #read(task, chunks: object[], options: object): Promise<void> {
    try {
      for await (const chunk of task.stream(options)) chunks.push(chunk);
    } catch (error) {
      if (error.code === "NOT_FOUND" || error.code === "INVALID_REQUEST") throw error;
    }
  }

  /** Each run's words stand together, in order and from the first. A good run's are all there, and a failed one's are marked off. */
  #checkWords(id: string, chunks: { value: Word; restarted: boolean }[]): void {
    const runs = groupBy(chunks, ({ value }) => value.run);
    const expected = runs.flatMap((ofRun) => ofRun.map((_, count) => ({ run: ofRun[0].value.run, count })));
    const values = chunks.map(({ value }) => value);
    this.#require(isDeepStrictEqual(values, expected), 3, `the stream of ${id} is ${JSON.stringify(values)}`);
    for (const [index, ofRun] of runs.entries()) {
      const { run } = ofRun[0].value;
      const isGood = this.#goodRuns.has(run);
      this.#require(!isGood || ofRun.length === 2 * WORDS, 3, `the stream of ${id} lacks chunks of run ${run}`);
      const next = runs[index + 1]?.[0];
      this.#require(
        isGood || !next || next.restarted,
        3,
        `the stream of ${id} is not marked as restarted after run ${run}`,
      );
    }
  }
}
