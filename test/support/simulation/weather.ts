import { MINUTE, SECOND } from "../../../shared/protocol/limits.ts";
import type { Fault } from "../world/call.ts";
import { DYNAMODB_LIMITS, type Limits } from "../world/capacity.ts";
import { CALM } from "../world/conditions.ts";
import type { World } from "../world/index.ts";

export const HAZARDS = [
  "lagging indexes",
  "duplicated messages",
  "reordered messages",
  "dropped messages",
  "failed calls",
  "lost replies",
  "late requests",
  "throttling",
  "partial batches and short pages",
  "late TTL",
  "dying functions",
  "stalling functions",
  "dying workers",
  "freezing workers",
  "skewed clocks",
  "erratic ticks",
  "outage",
  "lasting throttle",
] as const;
export type Hazard = (typeof HAZARDS)[number];

export const OUTAGES = ["dynamodb", "sqs", "lambda", "events", "scheduler", "s3"] as const;
const OUTAGE_MS = 10 * MINUTE;
const THROTTLE_MS = 4 * MINUTE;
/** Each is well under what a seed needs while it is busy, and the first is about what its heartbeats need. */
const TIGHT_LIMITS: Limits[] = [
  { table: { writeUnits: 0.5 } },
  { table: { writeUnits: 4 } },
  { table: { writeUnits: 10, readUnits: 10 } },
  { key: { writeUnits: 0.5, readUnits: 2 } },
];
/** The hazards that go on for minutes, by the last digit of the seeds that have them. */
const LASTING: Partial<Record<Hazard, number>> = { outage: 3, "lasting throttle": 6 };
export const MAX_SKEW_MS = 2 * SECOND;
const MAX_LATE_MS = 10 * SECOND;

/**
 * The faults of one seed. Each seed has some of the hazards, since all at once would hide each other. One in five has
 * none: there only the order of calls varies, and the checks on promptness and outcomes are at their strictest.
 * One in ten has an outage, of each service in turn, and one in ten a table that throttles for minutes.
 */
export class Weather {
  readonly hazards: ReadonlySet<Hazard>;
  /** How often each hazard struck. */
  readonly strikes: Record<string, number> = {};
  readonly #dice;
  #stormy = false;
  #limits: Limits = DYNAMODB_LIMITS;

  constructor(private readonly world: World) {
    const dice = world.dice("weather");
    const share = world.seed % 5 === 0 ? 0 : dice.pick([0.25, 0.5, 0.9]);
    this.#dice = dice;
    this.hazards = new Set(
      HAZARDS.filter((hazard) => (hazard in LASTING ? world.seed % 10 === LASTING[hazard] : dice.chance(share))),
    );
    const rate = dice.pick([0.01, 0.03, 0.08]);
    const slowShare = dice.pick([0.02, 0.1, 0.3]);
    const lag = (hazard: Hazard, chance: number, max: number) =>
      this.strikesNow(hazard, chance) ? dice.between(1, max) : 0;

    Object.assign(world.conditions, {
      latency: (service) => dice.between(1, dice.chance(slowShare) ? 60 : 2 * CALM.latency(service)),
      limits: () => this.#limits,
      indexLag: () => lag("lagging indexes", 0.5, dice.pick([SECOND, 90 * SECOND])),
      ttlLag: () => lag("late TTL", 0.8, 48 * 60 * MINUTE),
      clockSkew: () => (this.hazards.has("skewed clocks") ? this.#skew() : 0),
      deliveries: (queueName) => {
        // On the intake queue the message is the task, and SQS does not lose it.
        if (!queueName.endsWith("-intake") && this.strikesNow("dropped messages", 2 * rate)) return [];
        const first = lag("reordered messages", 0.3, dice.pick([200, 5 * SECOND, 40 * SECOND]));
        const again = lag("duplicated messages", 0.2, dice.pick([200, 40 * SECOND]));
        return again ? [first, again] : [first];
      },
      ticks: () => {
        const onTime = dice.between(0, MINUTE - 1);
        return this.strikesNow("erratic ticks", 0.5) ? [onTime, dice.between(0, 3 * MINUTE)] : [onTime];
      },
    });
    world.intercept((call) => {
      const strike = (hazard: Hazard, fault: Fault, chance = rate) =>
        this.strikesNow(hazard, chance) ? fault : undefined;
      // Trouble comes in runs, which is how it gets past the SDK's retries.
      if (this.#stormy && call.retryOf?.fault && dice.chance(0.6)) return dice.pick(["fail", call.retryOf.fault]);
      const { isFunction } = call.actor;
      return (
        strike("failed calls", "fail") ??
        strike("lost replies", "loseReply", call.service === "lambda" ? 0.2 : rate) ??
        (isFunction
          ? strike("late requests", { lateMs: dice.between(1, dice.pick([300, MAX_LATE_MS])) })
          : undefined) ??
        strike("throttling", "throttle") ??
        (isFunction ? strike("dying functions", "die", rate / 2) : undefined) ??
        (isFunction
          ? strike("stalling functions", { stallMs: dice.between(1, dice.pick([4, 40]) * SECOND) }, rate / 2)
          : undefined) ??
        (/Batch|Query|PutEvents|List/.test(call.operation)
          ? strike("partial batches and short pages", "partial", 0.3)
          : undefined)
      );
    });
  }

  get fair(): boolean {
    return this.hazards.size === 0;
  }

  /** Rolls the dice for one of this seed's hazards, while the storm lasts. */
  strikesNow(hazard: Hazard, chance: number): boolean {
    if (!this.#stormy || !this.hazards.has(hazard) || !this.#dice.chance(chance)) return false;
    this.#count(hazard);
    return true;
  }

  /** Injects faults for as long as `work` and any outage or throttle take. */
  async storm(busyMs: number, work: () => Promise<unknown>): Promise<void> {
    this.#stormy = true;
    await Promise.all([
      work(),
      this.hazards.has("outage") && this.#outage(busyMs),
      this.hazards.has("lasting throttle") && this.#throttle(busyMs),
    ]);
    this.#stormy = false;
  }

  async #outage(latestStartMs: number): Promise<void> {
    const part = OUTAGES[Math.floor(this.world.seed / 10) % OUTAGES.length];
    await this.world.sleep(this.#dice.between(0, latestStartMs));
    this.#count(`outage of ${part}`);
    const end = this.world.outage(part);
    await this.world.sleep(OUTAGE_MS);
    end();
  }

  async #throttle(latestStartMs: number): Promise<void> {
    await this.world.sleep(this.#dice.between(0, latestStartMs));
    this.#count("lasting throttle");
    this.#limits = TIGHT_LIMITS[Math.floor(this.world.seed / 10) % TIGHT_LIMITS.length];
    await this.world.sleep(THROTTLE_MS);
    this.#limits = DYNAMODB_LIMITS;
  }

  #skew(): number {
    this.#count("skewed clocks");
    return this.#dice.pick([-MAX_SKEW_MS / 2, 0, MAX_SKEW_MS / 2]);
  }

  #count(what: string): void {
    this.strikes[what] = (this.strikes[what] ?? 0) + 1;
  }
}
