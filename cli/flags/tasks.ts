import type { Cleanup } from "../../shared/protocol/cleanup.ts";
import type { GroupOptions } from "../../shared/protocol/groups.ts";
import type { TextMap } from "../../shared/protocol/metadata.ts";
import type { Resources } from "../../shared/protocol/requirements.ts";
import type { TaskOptions } from "../../shared/protocol/tasks.ts";
import { badUsage } from "../output/failure.ts";
import { jsonArgument } from "./payloads.ts";
import { asRequires } from "./requirements.ts";

interface GroupFlags {
  group?: string;
  groupConcurrency?: number;
  groupRate?: number;
  groupBurst?: number;
  groupOrdered?: boolean;
}

interface CleanupFlags {
  cleanup?: string;
  cleanupInput?: string;
  cleanupQueue?: string;
}

export interface TaskOptionFlags
  extends Omit<TaskOptions<string>, "retry" | "tags" | "group" | "requires" | "needs" | "affinity">,
    GroupFlags,
    CleanupFlags {
  maxAttempts?: number;
  retryFor?: string;
  tag?: TextMap;
  require?: string[];
  need?: Resources;
  affinity?: string;
  affinityWait?: string;
}

export interface KeyFlags {
  unique?: string;
  debounce?: string;
  debounceWindow?: string;
  debounceMaxWait?: string;
}

/** Turns the flags that spell task options into those options. Other flags pass through. */
export function asTaskOptions<Flags extends TaskOptionFlags>(flags: Flags) {
  const { maxAttempts, retryFor, tag, require: conditions, need, affinity, affinityWait, ...unread } = flags;
  const { cleanup, cleanupInput, cleanupQueue, ...others } = unread;
  const { group, groupConcurrency, groupRate, groupBurst, groupOrdered, ...rest } = others;
  const retry = maxAttempts === undefined && retryFor === undefined ? undefined : { maxAttempts, for: retryFor };
  return {
    ...rest,
    retry,
    tags: tag,
    requires: asRequires(conditions),
    needs: need,
    affinity: asAffinity(affinity, affinityWait),
    group: asGroup({ group, groupConcurrency, groupRate, groupBurst, groupOrdered }),
    cleanup: asCleanup({ cleanup, cleanupInput, cleanupQueue }),
  };
}

function asAffinity(key: string | undefined, wait: string | undefined): TaskOptions<string>["affinity"] {
  if (key !== undefined) return { key, wait };
  if (wait !== undefined) throw badUsage("--affinity-wait goes with --affinity.");
  return undefined;
}

function asCleanup({ cleanup: activity, cleanupInput: json, cleanupQueue: queue }: CleanupFlags): Cleanup | undefined {
  if (activity !== undefined) return { activity, input: jsonArgument(json), queue };
  if ((json ?? queue) !== undefined) throw badUsage("--cleanup-input and --cleanup-queue go with --cleanup.");
  return undefined;
}

function asGroup(flags: GroupFlags): GroupOptions | undefined {
  const {
    group: key,
    groupConcurrency: concurrency,
    groupRate: perSecond,
    groupBurst: burst,
    groupOrdered: ordered,
  } = flags;
  const limitFlags = "--group-concurrency, --group-rate or --group-ordered";
  const hasLimit = concurrency !== undefined || perSecond !== undefined || ordered === true;
  if (burst !== undefined && perSecond === undefined) throw badUsage("--group-burst goes with --group-rate.");
  if (key === undefined && hasLimit) throw badUsage(`Name the group with --group, to use ${limitFlags}.`);
  if (key === undefined) return undefined;
  if (!hasLimit) throw badUsage(`--group needs a limit: ${limitFlags}.`);
  return { key, concurrency, rateLimit: perSecond === undefined ? undefined : { perSecond, burst }, ordered };
}

/** Turns the flags for a unique or debounce key into the fields of a submit. */
export function asKeys({ unique, debounce: key, debounceWindow: window, debounceMaxWait: maxWait }: KeyFlags) {
  if (key !== undefined && window !== undefined) return { debounce: { key, window, maxWait } };
  if (key !== undefined) throw badUsage("--debounce needs --debounce-window, such as 10s.");
  if ((window ?? maxWait) !== undefined)
    throw badUsage("--debounce-window and --debounce-max-wait go with --debounce.");
  return unique === undefined ? {} : { unique: { key: unique } };
}
