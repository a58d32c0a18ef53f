import { setImmediate } from "node:timers/promises";
import { TaskberthError } from "../shared/protocol/errors.ts";
import type { ChildOutcome } from "../shared/protocol/jobs.ts";
import { DEFAULT_MAX_ATTEMPTS } from "../shared/protocol/limits.ts";
import { DEFAULT_NAMESPACE } from "../shared/protocol/operation.ts";
import type { Delivered } from "./activities/delivered.ts";
import { pack, packSmall, snapshot } from "./payloads/parcel.ts";
import { unpack } from "./payloads/unpack.ts";
import { callHandler } from "./worker/batches/call.ts";
import type { Batching } from "./worker/batches/join.ts";
import { notAJoin } from "./worker/children.ts";
import type { Context, Outcome } from "./worker/context.ts";
import { chunkOf } from "./worker/emitter.ts";
import { packOutcome, readExtension, runHandler, type Surroundings } from "./worker/handler.ts";
import { silentLogger } from "./worker/logger.ts";
import type { StepStore } from "./worker/steps.ts";

type Given<Returned> = Returned extends Outcome ? Returned : Delivered<Returned>;

/** What a test gives in place of the context's methods. */
interface StandIns {
  /** Makes the task a join. A child's `index` and `id` may be left out, and so may a `state` that its `error` implies. */
  children: readonly Partial<ChildOutcome>[];
  progress(details: unknown): unknown;
  emit(value: unknown): unknown;
  extend(ms: number): unknown;
  /** The results of stored steps, by name. The handler's new steps are added, so one object can serve several runs. */
  steps: Record<string, unknown>;
}

/**
 * Runs one handler with no runtime. It gives the handler's value or outcome, and throws what the handler throws.
 * Payloads pass through JSON and the size limit, and a forgotten outcome is an error, as on a worker.
 * A batch activity is given the input as a batch of one.
 *
 * @param overrides Any of the context's values, the `children` of a join, stored `steps`, and `progress`, `emit` or `extend`
 * to see what the handler reports. A wait gives its outcome, unless `steps` has its answer, such as `{ timedOut: true }`.
 * @example
 * await runActivity(poll, { job: 7 }, { attempt: 2 }); // { type: "slept", duration: 30000 }
 */
export async function runActivity<Input, Returned>(
  handler: (input: Input, ctx: Context) => Returned,
  input?: NoInfer<Input>,
  overrides: Partial<Omit<Surroundings, keyof StandIns> & StandIns> = {},
): Promise<Given<Awaited<Returned>>> {
  const { steps = {}, ...values } = overrides;
  const surroundings: Surroundings = {
    taskId: "test",
    root: overrides.taskId ?? "test",
    namespace: DEFAULT_NAMESPACE,
    queue: "test",
    activity: handler.name || "test",
    headers: {},
    tags: {},
    affinity: undefined,
    labels: {},
    resources: {},
    attempt: 1,
    maxAttempts: Math.max(DEFAULT_MAX_ATTEMPTS, overrides.attempt ?? 1),
    run: overrides.attempt ?? 1,
    log: silentLogger,
    signal: new AbortController().signal,
    stopping: new AbortController().signal,
    lastProgress: undefined,
    resumeValue: undefined,
    ...values,
    children: (() => childrenOf(overrides)) as Surroundings["children"],
    async progress(details) {
      const value = unpack(packSmall(details, "progress").wire);
      await overrides.progress?.(value);
    },
    async emit(value) {
      const chunk = chunkOf(value);
      await overrides.emit?.(unpack(chunk.wire));
    },
    async extend(duration) {
      const ms = readExtension(duration);
      await overrides.extend?.(ms);
    },
  };
  const delivered = carried(input, "input");
  const { outcome, thrown } = await runHandler(handler, delivered, surroundings, storeIn(steps), asBatchOfOne);
  if (outcome.type === "threw") throw thrown;
  const reported = packOutcome(outcome, Math.random).outcome;
  if (reported.type === "unusable") throw thrown ?? new TaskberthError(reported.code, reported.message);
  return (outcome.type === "completed" ? outcome.result : outcome) as Given<Awaited<Returned>>;
}

/** A batch of one is never called again, so its stream never restarts. */
const asBatchOfOne: Batching = {
  gather(definition, member) {
    void callHandler(definition, [member]);
    return member.result;
  },
  restartPoint: () => () => {},
};

/** A copy of a payload as it would arrive. Throws where it could not be sent. */
function carried(payload: unknown, place: string): unknown {
  pack(payload, place, Math.random);
  return snapshot(payload, place);
}

function storeIn(steps: Record<string, unknown>): StepStore {
  const copy = (result: unknown) => snapshot(result, "result");
  const stored = (result: unknown) => ({
    bytes: pack(result, "result", Math.random).bytes,
    result: async () => copy(result),
  });
  const now = Date.now();
  return {
    load: async () => new Map(Object.entries(steps).map(([name, result]) => [name, stored(result)])),
    random: Math.random,
    async save(name, result) {
      Object.defineProperty(steps, name, { value: copy(result), enumerable: true, writable: true, configurable: true });
      return result;
    },
    now: () => now,
    nextTurn: () => setImmediate(),
  };
}

async function* childrenOf(join: { taskId?: string; children?: StandIns["children"] }): AsyncGenerator<ChildOutcome> {
  const { taskId = "test", children } = join;
  if (!children) throw notAJoin(taskId);
  for (const [index, child] of children.entries()) {
    const state = child.error ? "failed" : "completed";
    const result = carried(child.result, "result");
    yield { index, id: `${taskId}:${index}`, state, ...child, result };
  }
}
