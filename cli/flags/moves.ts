// What `tasks move` changes, as it is spelt in flags.

import { fields } from "../../shared/protocol/fields.ts";
import type { Resources } from "../../shared/protocol/requirements.ts";
import { type Move, moveFields, type Options } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { badUsage } from "../output/failure.ts";
import { asRequires } from "./requirements.ts";

export interface MoveFlags {
  toQueue?: string;
  toNode?: string;
  toRequire?: string[];
  toNeed?: Resources;
  toPriority?: number;
  clear?: string[];
}

const CLEARABLE = /^(node|priority|(requires|needs)(\..+)?)$/s;

/** The entries of `requires` or `needs` after a move. Undefined where the flags leave them alone, and null where none is left. */
function edited<Value>(
  option: "requires" | "needs",
  own: Record<string, Value> | undefined,
  given: Record<string, Value> | undefined,
  clear: string[],
): Record<string, Value> | null | undefined {
  if (given === undefined && !clear.some((what) => what.startsWith(option))) return undefined;
  const isCleared = (name: string) => clear.includes(option) || clear.includes(`${option}.${name}`);
  const kept = Object.entries(own ?? {}).filter(([name]) => !isCleared(name));
  const entries = [...kept, ...Object.entries(given ?? {})];
  return entries.length > 0 ? Object.fromEntries(entries) : null;
}

/** Checks the flags, and gives the move for a task with some options. Labels and resources that no flag names are kept. */
export function asMove(flags: MoveFlags): (options: Options) => Move {
  const { toQueue: queue, toNode, toRequire, toNeed, toPriority, clear = [] } = flags;
  const unknown = clear.find((what) => !CLEARABLE.test(what));
  if (unknown !== undefined) {
    throw badUsage(
      `--clear must be node, priority, requires, needs, or one entry such as requires.build; got ${quote(unknown)}.`,
    );
  }
  if ((queue ?? toNode ?? toRequire ?? toNeed ?? toPriority ?? clear[0]) === undefined) {
    throw badUsage("Say what to change: --to-queue, --to-node, --to-require, --to-need, --to-priority or --clear.");
  }
  function setOrCleared<Value>(option: "node" | "priority", value: Value | undefined): Value | null | undefined {
    if (!clear.includes(option)) return value;
    if (value !== undefined) throw badUsage(`Give either --to-${option} or --clear ${option}.`);
    return null;
  }
  const node = setOrCleared("node", toNode);
  const priority = setOrCleared("priority", toPriority);
  const conditions = asRequires(toRequire, "--to-require");
  validate(fields(moveFields), { queue, node, priority, needs: toNeed }, "move");
  return (options) => ({
    queue,
    node,
    priority,
    requires: edited("requires", options.requires, conditions, clear),
    needs: edited("needs", options.needs, toNeed, clear),
  });
}
