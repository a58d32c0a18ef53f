// A placement is all that decides which workers can run a task.
import * as z from "zod";
import { schemaOf } from "./answers.ts";
import type { Requirement } from "./offers.ts";
import { acceptedRequires } from "./requirements.ts";

export interface Placement extends Requirement {
  queue: string;
  activity: string;
  node?: string;
}

/** The parts of a placement that a move can change. */
export const MOVABLE = ["queue", "node", "requires", "needs"] as const;
export type Movable = (typeof MOVABLE)[number];

/** Tasks of one placement that do not exist yet. They have their queue's defaults, and `requires` is as at an address. */
export interface Upcoming extends Placement {
  role: "child" | "join" | "cleanup";
  count: number;
  /** What they take from the task that is described, so that a move of that task changes it. */
  inherits: Movable[];
}

export const upcoming = schemaOf<Upcoming>()({
  queue: z.string(),
  activity: z.string(),
  node: z.string().optional(),
  requires: acceptedRequires.optional(),
  needs: z.record(z.string(), z.int()).optional(),
  role: z.enum(["child", "join", "cleanup"]),
  count: z.int(),
  inherits: z.array(z.enum(MOVABLE)),
});
