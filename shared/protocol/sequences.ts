import * as z from "zod";
import { instant, schemaOf } from "./answers.ts";
import { standingCleanup } from "./cleanup.ts";
import { sumOf } from "./collections.ts";
import { TaskberthError } from "./errors.ts";
import { duration, fields, flag, integer, list, name } from "./fields.ts";
import { LIMITS } from "./limits.ts";
import { type Done, reads, takes } from "./operation.ts";
import { requireFewObjects } from "./packing.ts";
import { describedJobOptions } from "./task-description.ts";
import { cursor, type JobOptions, jobOptionFields, type Page } from "./tasks.ts";
import { token } from "./workers.ts";

export const SEQUENCE_LIMITS = {
  /** Every unfinished item could be blocked, and they must all fit in the sequence's one item. */
  concurrency: 250,
  /** Inputs in one `append`, which also holds `LIMITS.batchBytes` at most. */
  appendItems: 10_000,
  highestIndex: Number.MAX_SAFE_INTEGER - 1,
} as const;

const position = integer(-1, SEQUENCE_LIMITS.highestIndex);
const index = integer(0, SEQUENCE_LIMITS.highestIndex);

export const sequenceDefinition = fields({
  name,
  queue: name,
  activity: name,
  /** How many items may be unfinished at once, blocked ones included. */
  concurrency: integer(1, SEQUENCE_LIMITS.concurrency).default(1),
  /** Nothing starts beyond the checkpoint plus this. */
  maxAhead: integer(1, 1_000_000_000).default(1000),
  /** The first index is one more than this. It counts only when the sequence is new. */
  startAfter: position.default(0),
  ...jobOptionFields(duration),
  cleanup: standingCleanup.optional(),
});
export type SequenceDefinition = z.output<typeof sequenceDefinition>;

/** An item that failed for good or was cancelled, and waits for `retry` or `skip`. */
export interface BlockedItem {
  index: number;
  /** The task that failed, which is the last of the item's chain. */
  taskId: string;
}

export interface SequenceDescription {
  name: string;
  namespace: string;
  queue: string;
  activity: string;
  concurrency: number;
  maxAhead: number;
  startAfter: number;
  /** Durations are in milliseconds. */
  options: JobOptions<number>;
  stopped: boolean;
  /** The highest index there is. */
  head: number;
  /** The highest index with everything up to it done. */
  checkpoint: number;
  /** How many items have started, and are neither done nor blocked. */
  running: number;
  /** The lowest blocked index. */
  blockedAt?: number;
  /** In index order. */
  blocked: BlockedItem[];
  /** An item's task id is this, then its index. */
  taskIdPrefix: string;
  createdAt: string;
}

const sequenceDescription = schemaOf<SequenceDescription>()({
  name: z.string(),
  namespace: z.string(),
  queue: z.string(),
  activity: z.string(),
  concurrency: z.int(),
  maxAhead: z.int(),
  startAfter: z.int(),
  options: describedJobOptions,
  stopped: z.boolean(),
  head: z.int(),
  checkpoint: z.int(),
  running: z.int(),
  blockedAt: z.int().optional(),
  blocked: z.array(schemaOf<BlockedItem>()({ index: z.int(), taskId: z.string() })),
  taskIdPrefix: z.string(),
  createdAt: instant,
});

/** The indexes that an `append` was given; both are inclusive. */
export interface Appended {
  first: number;
  last: number;
}

const appended = schemaOf<Appended>()({ first: z.int(), last: z.int() });

export const appendFields = {
  inputs: list(z.unknown(), 0, SEQUENCE_LIMITS.appendItems),
  expectedHead: position.optional(),
};

/** Throws where the inputs of an append, as they travel, are too large together. */
export function checkAppend(inputs: readonly unknown[]): void {
  requireFewObjects(inputs, "The append");
  const bytes = sumOf(inputs, (input) => Buffer.byteLength(JSON.stringify(input ?? null)));
  if (bytes <= LIMITS.batchBytes) return;
  throw new TaskberthError(
    "PAYLOAD_TOO_LARGE",
    `The inputs are ${bytes} bytes of JSON; the limit of one append is ${LIMITS.batchBytes} (4 MiB). Split it.`,
    { details: { field: "inputs", bytes, limit: LIMITS.batchBytes } },
  );
}

export const sequenceProducerApi = {
  "sequences.append": takes(fields({ name, requestId: token, ...appendFields })).gives(appended),
  /** Gives the head as it now stands. */
  "sequences.advance": takes(fields({ name, head: position })).gives(z.object({ head: z.int() })),
  "sequences.describe": reads(fields({ name })).gives(sequenceDescription),
};

export const sequenceOperatorApi = {
  /** Where the sequence exists, takes the new settings and keeps its head, its checkpoint and a stop. */
  "sequences.create": takes(sequenceDefinition).gives<SequenceDescription>(),
  "sequences.list": reads(fields({ cursor })).gives<Page<SequenceDescription>>(),
  "sequences.stop": takes(fields({ name, stopped: flag })).gives<SequenceDescription>(),
  "sequences.retry": takes(fields({ name, index, requestId: token })).gives<Done>(),
  "sequences.skip": takes(fields({ name, index, requestId: token })).gives<Done>(),
  /** Succeeds where there is no such sequence. */
  "sequences.delete": takes(fields({ name })).gives<Done>(),
};
