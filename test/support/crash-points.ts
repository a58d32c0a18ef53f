import { it } from "vitest";
import { Promises } from "./promises/index.ts";
import { type Call, type Fault, simulate, type World, type WorldOptions } from "./world/index.ts";

export interface Scenario<Given, Acted> extends WorldOptions {
  /** Sets the stage, free of faults. */
  arrange?(world: World): Promise<Given>;
  /** Every AWS call that anyone makes during this is a crash point. It must allow for recovery taking minutes. */
  act(world: World, given: Given): Promise<Acted>;
  /** What must be true once the world has come to rest, beyond the eight promises. */
  check?(world: World, acted: Acted, given: Given): Promise<void> | void;
  /** Workers also die after each of their calls, and are replaced. For an `act` that never waits on a worker object. */
  workersDie?: boolean;
  /** The calls to crash, where other scenarios cover the rest. `CRASHES=all` crashes them all. */
  focus?(call: Call): boolean;
}

/** The fault of a call's first attempt, and of the AWS SDK's own retries of it. */
const CRASHES = {
  fails: { first: "fail", retries: "fail" },
  "is applied but unanswered": { first: "loseReply" },
  "is its caller's last": { first: "die" },
  "is applied but never answered": { first: "loseReply", retries: "fail" },
  "stalls for 25 s": { first: { stallMs: 25_000 } },
} satisfies Record<string, { first: Fault; retries?: Fault }>;
type Crash = keyof typeof CRASHES;

/** `CRASHES=all` adds the last two crashes, and tries every crash on reads too. */
const EXHAUSTIVE = process.env.CRASHES === "all";
const CHOSEN = Object.keys(CRASHES).slice(0, EXHAUSTIVE ? undefined : 3) as Crash[];
const READS = ["GetItem", "BatchGetItem", "Query", "ListQueues"];

/** What `act` sets off may go on for a moment after it. */
const AFTERMATH_MS = 200;

/**
 * Declares a test that runs `scenario` once without faults, and then once for every AWS call in it and every way in
 * which that call can crash. Each run is held to the eight promises. `CRASH_POINT=N TRACE=1` replays one point.
 */
export function crashPoints<Given, Acted>(name: string, scenario: Scenario<Given, Acted>): void {
  it(name, async ({ annotate }) => {
    const only = process.env.CRASH_POINT;
    const points = await runOnce(scenario);
    if (points.length === 0) throw new Error("The scenario makes no AWS call.");
    const failures: Error[] = [];
    let runs = 0;
    for (const [index, call] of points.entries()) {
      const isChosen = only ? Number(only) === index : EXHAUSTIVE || (scenario.focus?.(call) ?? true);
      if (!isChosen) continue;
      for (const crash of CHOSEN.filter((candidate) => applies(candidate, call, scenario))) {
        runs++;
        await runOnce(scenario, { index, crash, expected: call }).catch((cause) => {
          failures.push(new Error(`CRASH_POINT=${index}: when "${call}" ${crash}: ${cause.message}`, { cause }));
        });
      }
    }
    if (failures.length > 0) {
      const summary = failures.slice(0, 5).map(({ message }) => message);
      throw new Error(`${failures.length} of ${runs} runs failed.\n${summary.join("\n")}`, {
        cause: failures[0].cause,
      });
    }
    if (runs === 0 && !only) throw new Error("The scenario's focus leaves no crash point.");
    await annotate(`${points.length} crash points, ${runs} runs`);
  });
}

/** Crash points at the calls about a group, its line or a claim, and at the writes of tasks. */
export function keyedCrashPoints<Given, Acted>(name: string, scenario: Scenario<Given, Acted>): void {
  const focus = ({ body, operation, subject }: Call) =>
    /"(GR#|U#|B#default##)/.test(body) || (operation === "PutItem" && subject.startsWith("T#"));
  crashPoints(name, { ...scenario, focus });
}

function applies(crash: Crash, { actor, operation }: Call, { workersDie = false }): boolean {
  // A read changes nothing: unanswered, it is only slow, and dying after it is dying after the write before it.
  if (READS.includes(operation) && !EXHAUSTIVE) return crash === "fails";
  if (actor.isFunction) return true;
  if (crash === "is its caller's last") return workersDie && actor.role === "worker";
  // Only the functions leave their retries to the AWS SDK.
  return crash !== "is applied but never answered";
}

/** Gives the first attempts of the calls that were made during `act`. */
function runOnce<Given, Acted>(
  { arrange, act, check, workersDie: _, focus: __, ...options }: Scenario<Given, Acted>,
  point?: { index: number; crash: Crash; expected: Call },
): Promise<Call[]> {
  return simulate(options, async (world) => {
    const promises = new Promises(world);
    const given = (await arrange?.(world)) as Given;
    const calls: Call[] = [];
    let struck: Call | undefined;
    world.intercept((call) => {
      const faults: { first: Fault; retries?: Fault } | undefined = point && CRASHES[point.crash];
      if (call.retryOf) return firstAttempt(call) === struck ? faults?.retries : undefined;
      if (calls.push(call) - 1 !== point?.index) return undefined;
      struck = call;
      if (faults?.first === "die") replaceOnDeath(world, call);
      return faults?.first;
    });
    const acted = await act(world, given);
    await world.sleep(AFTERMATH_MS);
    const points = [...calls];
    if (point && (struck?.body !== point.expected.body || struck.sentAt !== point.expected.sentAt)) {
      throw new Error(`The scenario is not deterministic: this time the call was "${struck}".`);
    }
    if (struck) await world.until(() => struck?.arrivedAt && world.functions.running === 0);
    await promises.atRest();
    await check?.(world, acted, given);
    await promises.afterWork();
    return points;
  });
}

const firstAttempt = (call: Call): Call => (call.retryOf ? firstAttempt(call.retryOf) : call);

function replaceOnDeath(world: World, { actor }: Call): void {
  const worker = world.workers.find((candidate) => candidate.actor === actor);
  if (worker) actor.onDeath = () => void world.worker(worker.options).catch((error) => world.fail(error));
}
