import type { Clock } from "../../../shared/protocol/clock.ts";
import type { BatchDefinition } from "../../activities/batch.ts";
import { onAbort, whenAborted } from "../../timing/abort.ts";
import { detached } from "../../timing/detached.ts";
import { Alarm, waitFor } from "../../timing/timing.ts";
import type { Logger } from "../logger.ts";
import { describeThrown } from "../thrown.ts";
import { type CallEnding, callHandler } from "./call.ts";
import type { Member } from "./member.ts";

/** What a gatherer needs of its worker. */
export interface GathererHost {
  clock: Clock;
  logger: Logger;
  stopping: AbortSignal;
  replaceHungAfterMs?: number;
}

/** Gathers the tasks of one activity on one worker into batches, and runs one batch at a time. */
export class Gatherer {
  readonly #definition: BatchDefinition;
  readonly #host: GathererHost;
  readonly #alarm: Alarm;
  /** The members that no batch has taken yet, oldest first, each with the end of its wait. */
  readonly #waiting = new Map<Member, number>();
  #isServing = false;

  constructor(definition: BatchDefinition, host: GathererHost) {
    this.#definition = definition;
    this.#host = host;
    this.#alarm = new Alarm(host.clock);
    onAbort(host.stopping, () => this.#alarm.wake());
  }

  /** Gives the member's result. */
  add(member: Member): Promise<unknown> {
    this.#waiting.set(member, this.#host.clock.now() + this.#definition.waitMs);
    this.#alarm.wake();
    // A batch must not run within the transaction or the span of the member that came first.
    if (!this.#isServing) void detached(() => this.#serve());
    return member.result.finally(() => {
      if (this.#waiting.delete(member)) this.#alarm.wake();
    });
  }

  async #serve(): Promise<void> {
    const { clock } = this.#host;
    this.#isServing = true;
    while (this.#waiting.size > 0) {
      // In this turn, tasks that arrived together all join, and those of the last batch end before a handler can block.
      await clock.sleep(0);
      const members = this.#nextBatch();
      const [soonestDueAt] = this.#waiting.values();
      if (members) await this.#run(members);
      else if (soonestDueAt !== undefined) await this.#alarm.sleep(soonestDueAt - clock.now());
    }
    this.#isServing = false;
  }

  /** The members of one affinity key that are enough or have waited enough. The key with the oldest member goes first. */
  #nextBatch(): Member[] | undefined {
    const { clock, stopping } = this.#host;
    const { size } = this.#definition;
    const byKey = new Map<string | undefined, { dueAt: number; members: Member[] }>();
    for (const [member, dueAt] of this.#waiting) {
      const key = member.item.ctx.affinity;
      const gathered = byKey.get(key) ?? { dueAt, members: [] };
      gathered.members.push(member);
      byKey.set(key, gathered);
    }
    for (const { dueAt, members } of byKey.values()) {
      if (members.length >= size || dueAt <= clock.now() || stopping.aborted) return members.slice(0, size);
    }
    return undefined;
  }

  async #run(members: Member[]): Promise<void> {
    const { clock, logger } = this.#host;
    for (const member of members) this.#waiting.delete(member);
    const ending = await this.#call(members);
    if (ending?.type !== "threwForSeveral") return;

    const activity = members[0]?.item.ctx.activity;
    const fields = { activity, size: members.length, error: describeThrown(ending.thrown) };
    logger.warn("A batch threw. Its tasks are being run singly.", fields);
    for (const member of members) {
      await clock.sleep(0);
      member.startOver();
      await this.#call([member]);
    }
  }

  /** Gives nothing where no member is left to call for, or where the call is hung and has been replaced. */
  async #call(members: Member[]): Promise<CallEnding | undefined> {
    const { clock, stopping, replaceHungAfterMs } = this.#host;
    const live = members.filter((member) => !member.isOver);
    if (live.length === 0) return undefined;
    const call = callHandler(this.#definition, live);
    if (replaceHungAfterMs === undefined) return call;

    const allOver = Promise.all(live.map(({ item }) => whenAborted(item.ctx.signal)));
    await Promise.race([call, allOver]);
    // A worker that is stopping must leave no timer behind, so it replaces nothing.
    const hasEnded = await waitFor(clock, call, replaceHungAfterMs, stopping);
    return hasEnded || stopping.aborted ? call : undefined;
  }
}
