import type { WorkerDescription } from "../../shared/protocol/queues.ts";
import type { TargetFlags } from "../grammar/invocation.ts";

/** Worst first: nobody serves it, it failed, it is served slowly, it is held back on purpose, all is well. */
export const LEVELS = ["stuck", "failed", "slow", "held", "fine"] as const;
export type Level = (typeof LEVELS)[number];

export interface Remedy {
  advice: string;
  /** Ready for a POSIX shell in the project's folder. It has no placeholders. */
  command?: string;
}

/** One thing that is so, why it is so, and what can be done about it. */
export interface Finding {
  level: Level;
  /** A reason for waiting, an error code or a task's state. */
  reason: string;
  queue?: string;
  /** The key of the group that the tasks wait in. */
  group?: string;
  /** Where they wait for other tasks, the `reason` of those. */
  rootReason?: string;
  /** Set where it is not the namespace that was asked about. */
  namespace?: string;
  headline: string;
  facts: string[];
  remedies: Remedy[];
}

/** What an explanation may draw on besides its subject. */
export interface Surroundings {
  /** Unset, it is the client's own. */
  namespace?: string;
  /** The deployment's clock. */
  now: number;
  /** Every worker of the namespace. */
  workers: WorkerDescription[];
  command: CommandWriter;
  /** What is wrong with the control plane itself, if anything is. */
  trouble?: Finding;
}

export const worstFirst = (a: { level: Level }, b: { level: Level }): number =>
  LEVELS.indexOf(a.level) - LEVELS.indexOf(b.level);

/** A flag with a list is repeated, and one that is `true` takes no value. */
type Flags = Record<string, string | string[] | boolean | null | undefined>;
export type CommandWriter = (verb: string, operands?: string[], flags?: Flags) => string;

/** A command may be pasted into a shell that lacks this one's variables, so it names what they chose. */
function withVariables(target: TargetFlags): TargetFlags {
  if (target.endpoint !== undefined || target.deployment !== undefined) return target;
  const { TASKBERTH_ENDPOINT: endpoint, TASKBERTH_DEPLOYMENT: deployment } = process.env;
  return endpoint ? { ...target, endpoint } : { ...target, deployment: deployment || undefined };
}

/**
 * Writes commands that reach the same deployment and namespace as `target`, whatever characters the names hold.
 * They begin with npx, since an install in a project puts nothing on the path.
 */
export function commandWriter(target: TargetFlags): CommandWriter {
  const targetFlags = withVariables(target);
  return (verb, operands = [], flags = {}) => {
    const options = Object.entries({ ...flags, ...targetFlags }).flatMap(([flag, value]) => optionWords(flag, value));
    const words = operands.map(shellWord);
    const looksLikeFlag = operands.some((operand) => operand.startsWith("-"));
    return ["npx taskberth", verb, ...(looksLikeFlag ? [...options, "--", ...words] : [...words, ...options])].join(
      " ",
    );
  };
}

function optionWords(flag: string, value: Flags[string]): string[] {
  if (typeof value === "boolean") return value ? [`--${flag}`] : [];
  return [value ?? []].flat().map((each) => `--${flag}${each.startsWith("-") ? "=" : " "}${shellWord(each)}`);
}

function shellWord(word: string): string {
  return /^[\w@%+:,./-][\w@%+:,./=-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
