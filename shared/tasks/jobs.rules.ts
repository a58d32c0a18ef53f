// What a task passes on to the tasks that it starts, whether by `continueWith` or by `fork`.
import type { JobEnding } from "../protocol/jobs.ts";
import type { OptionChanges, Options } from "../protocol/tasks.ts";
import { type Draft, mergeOptions } from "./task.rules.ts";

/** The id of the first task of a task's job. */
export const rootOf = ({ id, root, chain }: Draft): string => root ?? chain?.root ?? id;

/** The names of the options that are set. `retry` is merged field by field, so each of its fields has a name. */
function namesIn({ retry = {}, ...others }: Options): string[] {
  const named = [
    ...Object.entries(others),
    ...Object.entries(retry).map(([field, value]) => [`retry.${field}`, value] as const),
  ];
  return named.filter(([, value]) => value !== undefined).map(([name]) => name);
}

/** Lays a task's own options over its queue's defaults, and notes which came from the queue. */
export function withDefaults(
  ofQueue: Options,
  { queue, options: own, cleared }: Pick<Draft, "queue" | "options" | "cleared">,
): Pick<Draft, "options" | "defaulted"> {
  const isCleared = (name: string) => cleared?.queue === queue && cleared.names.includes(name);
  const defaults: Options = Object.fromEntries(Object.entries(ofQueue).filter(([name]) => !isCleared(name)));
  const given = namesIn(own);
  const defaulted = namesIn(defaults).filter((name) => !given.includes(name));
  return { options: mergeOptions(defaults, own), defaulted: defaulted.length > 0 ? defaulted : undefined };
}

/** The options that a task was given, without the defaults of its queue. Only these are inherited. */
function ownOptions({ options, defaulted = [] }: Draft): Options {
  const own = (fields: object, prefix: string) =>
    Object.fromEntries(Object.entries(fields).filter(([name]) => !defaulted.includes(prefix + name)));
  const { retry = {}, ...others } = options;
  const ownRetry = own(retry, "retry.");
  return { ...own(others, ""), ...(Object.keys(ownRetry).length > 0 ? { retry: ownRetry } : {}) };
}

/** What a task hands down to those that it starts. */
export type Heritage = Pick<Draft, "options" | "jobTags" | "cleared">;

export const heritageOf = (task: Draft): Heritage => ({
  options: ownOptions(task),
  jobTags: task.jobTags,
  cleared: task.cleared,
});

/** Lays a new task's options over those that it inherits. Whatever tags it gives, it keeps those of its job's first task. */
export function inherit(from: Heritage, changes: OptionChanges<number>): Heritage {
  const options = mergeOptions(from.options, changes);
  if (changes.tags === undefined) return { options, jobTags: from.jobTags, cleared: from.cleared };
  const jobTags = from.jobTags ?? from.options.tags ?? {};
  const tags = { ...jobTags, ...changes.tags };
  return {
    options: { ...options, tags: Object.keys(tags).length > 0 ? tags : undefined },
    jobTags,
    cleared: from.cleared,
  };
}

/** The job whose turn a task needs: its own chain, unless it descends from a task of the same ordered group. */
export function jobOf({ id, chain, turns, options }: Draft): string {
  return turns?.find(({ key }) => key === options.group?.key)?.job ?? chain?.root ?? id;
}

/** For a task of a cleanup, how its job ended. */
export function endingUndoneBy(task: Draft): JobEnding | undefined {
  return task.cleansUp && { id: rootOf(task), state: task.cleansUp.state, error: task.cleansUp.error };
}
