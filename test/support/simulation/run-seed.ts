import { createHash } from "node:crypto";
import { groupBy } from "../../../shared/protocol/collections.ts";
import { SECOND } from "../../../shared/protocol/limits.ts";
import { Promises } from "../promises/index.ts";
import { Dice } from "../world/dice.ts";
import { simulate, type World, type WorldOptions } from "../world/index.ts";
import { Archivists, hasArchivists } from "./archivists.ts";
import { Audience, hasAudience } from "./audience.ts";
import { Bookings, hasBookings } from "./bookings.ts";
import { crowd, isCrowded, SLOW_CALL_MS, slowDown } from "./crowd.ts";
import { Customers } from "./customers.ts";
import { Fleet } from "./fleet.ts";
import { Historian } from "./historian.ts";
import { deafenWorker, inspect, misspellQueue } from "./inspector.ts";
import { hasJobs, Jobs } from "./jobs.ts";
import { hasMachines, Machines } from "./machines.ts";
import { hasModellers, Modellers } from "./modellers.ts";
import { newConfig, Operators } from "./operators.ts";
import { Repeaters } from "./repeaters.ts";
import { Series } from "./series.ts";
import { hasTenants, Tenants } from "./tenants.ts";
import { MAX_SKEW_MS, Weather } from "./weather.ts";

const BUSY_MS = 15 * SECOND;
const ACTIONS = 12;
const TENANT_ACTIONS = 9;
const JOBS = 3;
const BOOKINGS = 3;
const DOSSIERS = 3;
const MACHINE_ACTIONS = 6;
const MODEL_ACTIONS = 6;
/** More tasks than the slots that are sure to be left, so that some have to park. */
const TASKS_AFTER_HEALING = 8;

export interface SeedReport {
  calls: number;
  runs: number;
  virtualMs: number;
  strikes: Record<string, number>;
  /** How often each reason was given, and found true. */
  reasons: Record<string, number>;
  /** How many events of each type were published. */
  events: Record<string, number>;
  /** Of every call, answer and time: the same for every run of one seed. */
  digest(): string;
}

/** One life of a deployment: busy under faults, then recovering, then at rest. Throws if a promise is broken. */
export function runSeed(seed: number, handlers?: WorldOptions["handlers"]): Promise<SeedReport> {
  const start = new Date(Date.parse("2027-01-04T09:00:00Z") + new Dice(seed, "start").between(35, 59) * SECOND);
  const config = newConfig(seed, new Dice(seed, "config"));
  return simulate({ seed, config, handlers, start: start.toISOString(), patience: "30m" }, async (world) => {
    const weather = new Weather(world);
    const crowded = isCrowded(seed);
    if (crowded) slowDown(world);
    const promises = new Promises(world, {
      slowCallMs: crowded ? SLOW_CALL_MS : 0,
      skewMs: weather.hazards.has("skewed clocks") ? MAX_SKEW_MS / 2 : 0,
    });
    const historian = new Historian(world);
    const fleet = new Fleet(world, weather);
    const audience = hasAudience(seed) ? new Audience(world, weather) : undefined;
    const customers = new Customers(world, weather, audience);
    const operators = new Operators(world, weather);
    const series = new Series(world, weather);
    const tenants = new Tenants(world, weather, customers);
    const repeaters = new Repeaters(world, weather);
    const jobs = new Jobs(world, weather);
    const bookings = hasBookings(seed) ? new Bookings(world, weather) : undefined;
    const archivists = hasArchivists(seed) ? new Archivists(world, weather) : undefined;
    const machines = hasMachines(seed) ? new Machines(world, fleet, customers) : undefined;
    const modellers = hasModellers(seed) ? new Modellers(world, weather, fleet, customers) : undefined;
    if (seed % 10 === 7) await misspellQueue(world);
    if (seed % 10 === 9) await deafenWorker(world, promises);
    await series.begin();
    machines?.begin();
    modellers?.begin();

    if (!weather.fair) promises.disturb();
    await weather.storm(BUSY_MS, () =>
      Promise.all([
        fleet.churn(world.now + BUSY_MS),
        bustle(world, "bustle", ACTIONS, (dice) => (dice.chance(0.75) ? customers : dice.pick([operators, series]))),
        hasTenants(seed) &&
          bustle(world, "tenancy", TENANT_ACTIONS, (dice) => (dice.chance(0.7) ? tenants : repeaters)),
        world.sleep(BUSY_MS / 4).then(() => tenants.rush()),
        hasJobs(seed) && bustle(world, "jobs bustle", JOBS, () => jobs),
        bookings && bustle(world, "bookings bustle", BOOKINGS, () => bookings),
        archivists && bustle(world, "archiving", DOSSIERS, () => archivists),
        machines && bustle(world, "rendering", MACHINE_ACTIONS, () => machines),
        machines && world.sleep(BUSY_MS / 3).then(() => machines.renderBatch()),
        modellers && bustle(world, "modelling", MODEL_ACTIONS, () => modellers),
        inspect(world, weather, promises, world.now + BUSY_MS),
        crowded && crowd(world, fleet, customers, BUSY_MS),
        crowded && jobs.actWidely(),
      ]),
    );
    // An invocation that stalled may still act, until its timeout.
    const underWay = world.invocations.filter(({ outcome }) => !outcome);
    await world.until(() => underWay.every(({ outcome }) => outcome));
    const late = world.calls.filter(({ fault }) => fault?.lateMs);
    await world.until(() => late.every(({ arrivedAt }) => arrivedAt));
    promises.heal();

    await operators.restore();
    await tenants.restore();
    await fleet.reinforce();
    await series.end();
    await world.until(() => world.queues.intake.messages.size === 0, { within: "20m" });
    await modellers?.restore();
    await customers.approveAll();
    do await promises.atRest(() => jobs.hasErrand);
    while (await jobs.helpAlong());
    if (!weather.fair) {
      await promises.settle();
      await customers.flood(TASKS_AFTER_HEALING, ["plain", "wide"]);
    }
    await machines?.aftermath();
    await promises.atRest();
    await customers.audit();
    await audience?.audit();
    await series.audit();
    await repeaters.audit();
    await jobs.audit();
    await archivists?.audit();
    await historian.audit({ exactly: weather.fair });
    const virtualMs = world.now - start.getTime();
    await promises.afterWork();
    if (archivists && !weather.fair) await promises.outlastAudits();
    archivists?.auditTraces();
    return {
      calls: world.calls.length,
      runs: world.runs.length,
      virtualMs,
      strikes: weather.strikes,
      reasons: promises.reasons.checked,
      events: Object.fromEntries(groupBy(world.events, ({ type }) => type).map((all) => [all[0].type, all.length])),
      digest: () => digest(world),
    };
  });
}

/** Actions come in bursts, so that they meet. */
function bustle(world: World, name: string, actions: number, pickParty: (dice: Dice) => { act(): Promise<void> }) {
  const dice = world.dice(name);
  const bursts = Array.from({ length: actions / 3 }, () => dice.between(0, BUSY_MS));
  return Promise.all(
    Array.from({ length: actions }, async () => {
      const party = pickParty(dice);
      await world.sleep(dice.pick(bursts) + dice.between(0, dice.pick([50, 1000])));
      await party.act();
    }),
  );
}

function digest(world: World): string {
  const hash = createHash("sha256");
  for (const { actor, sentAt, body, reply } of world.calls) {
    // A stack trace names the frames of whoever started the run.
    hash.update(`${actor.name} ${sentAt} ${body} ${reply?.body}`.replace(/\\+n {4}at [^"]*/g, ""));
  }
  return hash.digest("hex");
}

/** Runs a seed for a test, whose failure then says how to replay it. */
export const replayable = (seed) =>
  runSeed(seed).catch((cause) => {
    throw new Error(`${cause.message} Replay it with: TRACE=1 npm run simulate -- --seed ${seed}`, { cause });
  });
