// The one list of what the features plug into the core. The core reaches a feature only through this list, which every
// invocation's context carries.

import type { Context } from "./context.ts";
import type { Effect } from "./effects/effect.ts";
import type { Handlers, OwedHandlers } from "./effects/handler.ts";
import { followCall } from "./features/calls/calls.rules.ts";
import type { UpdateChain } from "./features/chains/chains.rules.ts";
import { followChain } from "./features/chains/chains.rules.ts";
import { updateChains } from "./features/chains/chains.ts";
import type { WakeSuccessor } from "./features/claims/claims.rules.ts";
import { followDebounce, followNewSuccessor } from "./features/claims/claims.rules.ts";
import { CLAIM } from "./features/claims/claims.store.ts";
import { checkClaim, reclaimForRetry, wakeSuccessors } from "./features/claims/claims.ts";
import {
  followCleanupEnd,
  followJobEnd,
  noteForCleanup,
  type OwedToCleanup,
} from "./features/cleanup/cleanup.rules.ts";
import { finishCleanups, sparingHandlers, startCleanups } from "./features/cleanup/cleanup.ts";
import { forestallNewBeginning } from "./features/cleanup/retry.ts";
import { FORK } from "./features/forks/fork.store.ts";
import type { OwedToFork } from "./features/forks/members.rules.ts";
import { followChild, followForks, keepChild } from "./features/forks/members.rules.ts";
import { findSeated } from "./features/forks/outcomes.ts";
import { sparingParent } from "./features/forks/parent.ts";
import { reportChildren } from "./features/forks/reports.ts";
import { advanceForks, wakeForks } from "./features/forks/strides.ts";
import { commitInGroups } from "./features/groups/entry.ts";
import { reasonsInLines } from "./features/groups/joining.ts";
import { ADVANCE_LINE, wakeGroups } from "./features/groups/line.ts";
import type { AdvanceLine, KeepPermit } from "./features/groups/permits.rules.ts";
import { followPermit } from "./features/groups/permits.rules.ts";
import { doubtPermitsOf, keepPermits } from "./features/groups/permits.ts";
import { groupStartTimes } from "./features/groups/rate.ts";
import { countWrite } from "./features/history/counting.ts";
import { forgetWaiters, newsOf, type TellWaiters } from "./features/replies/waiters.rules.ts";
import { TELL_WAITERS } from "./features/replies/waiters.ts";
import { wakeSchedule } from "./features/schedules/occurrences.ts";
import { SCHEDULE } from "./features/schedules/schedule.store.ts";
import { carryOutDeletion } from "./features/sequences/deletion.ts";
import { APPEND_ATTEMPT } from "./features/sequences/inputs.store.ts";
import { closeAppendAttempt, collectSequenceInputs, fileInputs } from "./features/sequences/inputs.ts";
import { markSkipped, reportItems, startItems } from "./features/sequences/items.ts";
import type { OwedToSequence } from "./features/sequences/sequence.rules.ts";
import { followItem } from "./features/sequences/sequence.rules.ts";
import { DELETION, SEQUENCE } from "./features/sequences/sequence.store.ts";
import { auditSteps } from "./features/steps/steps.ts";
import { auditStream } from "./features/streams/audit.ts";
import { noteUnfinishedRun } from "./features/streams/stream.rules.ts";
import {
  auditTagEntry,
  DISCARD_TAGS,
  type DiscardTags,
  discardingTags,
  storeTagEntries,
} from "./features/tags/entries.ts";
import { TAG_ENTRY } from "./features/tags/tags.store.ts";
import { followWithEvent } from "./features/task-events/task-events.rules.ts";
import type { Starter } from "./matching/assign.ts";
import { inParallel, together } from "./parallel.ts";
import type { Reason } from "./protocol/queues.ts";
import type { Waker } from "./table/timers.ts";
import { documentWaker, whileThereIsTime } from "./table/timers.ts";
import { HEAD } from "./tasks/annexes.ts";
import type { FollowUps } from "./tasks/follow-ups.rules.ts";
import { recordEndedRun, recordEndedWait } from "./tasks/runs.rules.ts";
import type { Draft, Task } from "./tasks/task.rules.ts";
import type { Found } from "./tasks/task.store.ts";
import { leaveTrailOfRetry } from "./tasks/trails.ts";
import type { Change, Commit, Written } from "./tasks/writes.ts";
import type { Profile } from "./workers/worker.rules.ts";

export type FeatureEffect = AdvanceLine | DiscardTags | TellWaiters;

export type FeatureOwedEffect = UpdateChain | OwedToFork | KeepPermit | WakeSuccessor | OwedToSequence | OwedToCleanup;

export interface Features {
  /** What a change of a task owes, by what has happened to the task. */
  followUps: FollowUps;
  effects: Handlers<FeatureEffect>;
  owedEffects: OwedHandlers<FeatureOwedEffect>;
  /** What to do with an item that is due, by the first part of its partition key. */
  timers: Record<string, Waker>;
  /** Stores what must exist before a task is written. It may refuse the change, by throwing. */
  beforeWrite(ctx: Context, found: Found, draft: Draft): Promise<void>;
  /** What a write of a task asks for, and can do without. */
  afterWrite(before: Task | undefined, task: Task): Effect[];
  /** What there is to tidy when a write has lost to another. */
  afterLoss(found: Found, draft: Draft): Effect[];
  /** Notes what a write of a task adds to its queue's history. It makes no request. */
  countWrite(ctx: Context, before: Task | undefined, task: Task): void;
  /** Stands between the decisions about tasks and `commit`, which offers the ready ones to workers. */
  aroundCommit(ctx: Context, changes: readonly Change[], commit: Commit): Promise<Written>;
  /** Gives later start times to some of the tasks whose slots have been reserved. */
  startTimes(ctx: Context, worker: Profile, starters: readonly Starter[]): Promise<Map<Starter, number>>;
  /** What to see to when a task's slot is freed, and the task's own write may not have done it. */
  afterRun(found: Found): Effect[];
  /** The reasons of those parked tasks that something other than their queue holds back. */
  reasons(ctx: Context, tasks: readonly Task[]): Promise<Map<Task, Reason>>;
}

export const FEATURES: Features = {
  // A chain's first task is told the retention of its last, so `followChain` comes after those that change it.
  followUps: {
    changed: [followPermit, noteUnfinishedRun, noteForCleanup, recordEndedRun],
    created: [followNewSuccessor],
    ended: [
      recordEndedWait,
      followCall,
      followItem,
      keepChild,
      followForks,
      followChild,
      followJobEnd,
      followCleanupEnd,
      followChain,
      followDebounce,
      followWithEvent,
    ],
    revived: [forgetWaiters, followItem, followChain, followForks],
    released: [followChain, followForks, followDebounce],
  },
  effects: { advanceLine: ADVANCE_LINE, discardTags: DISCARD_TAGS, tellWaiters: TELL_WAITERS },
  owedEffects: {
    updateChain: updateChains,
    advanceFork: advanceForks,
    reportChild: reportChildren,
    keepPermit: keepPermits,
    wakeSuccessor: wakeSuccessors,
    reportItem: reportItems,
    startCleanup: startCleanups,
    finishCleanup: finishCleanups,
    markSkipped,
    fileInputs,
    startItems,
    collectInputs: collectSequenceInputs,
  },
  timers: {
    C: documentWaker(SCHEDULE, whileThereIsTime(wakeSchedule)),
    FK: documentWaker(FORK, wakeForks),
    GR: wakeGroups,
    SA: documentWaker(APPEND_ATTEMPT, whileThereIsTime(closeAppendAttempt)),
    SD: documentWaker(DELETION, whileThereIsTime(carryOutDeletion)),
    SP: documentWaker(HEAD, whileThereIsTime(auditSteps)),
    SQ: documentWaker(SEQUENCE),
    ST: documentWaker(HEAD, whileThereIsTime(auditStream)),
    TG: documentWaker(TAG_ENTRY, whileThereIsTime(auditTagEntry)),
    U: documentWaker(CLAIM, whileThereIsTime(checkClaim)),
  },
  async beforeWrite(ctx, found, draft) {
    await together(
      storeTagEntries(ctx, found, draft),
      reclaimForRetry(ctx, found, draft),
      forestallNewBeginning(ctx, found, draft),
      leaveTrailOfRetry(ctx, found, draft),
    );
  },
  afterWrite: newsOf,
  afterLoss: discardingTags,
  countWrite,
  async aroundCommit(ctx, proposed, commit) {
    const changes = await inParallel(proposed, (change) => sparingHandlers(ctx, change, findSeated));
    return commitInGroups(ctx, changes, (admitted) => commit(admitted.map((change) => sparingParent(ctx, change))));
  },
  startTimes: groupStartTimes,
  afterRun: (found) => [...doubtPermitsOf(found), ...(found.task ? newsOf(undefined, found.task) : [])],
  reasons: reasonsInLines,
};
