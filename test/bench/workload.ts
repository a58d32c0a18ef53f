export const QUEUE = "bench";
export const WORKERS = 2;
export const SLOTS = 32;
export const CALLERS = 32;

export interface Input {
  /** On the machine's monotonic clock, in milliseconds. */
  sentAt: number;
  padding: string;
  /** How long its handler takes, where that is not no time. */
  takesMs?: number;
}

export const monotonicMs = () => Number(process.hrtime.bigint() / 1000n) / 1000;

/** 200 bytes of JSON. */
export function input(sentAt = 0): Input {
  return { sentAt, padding: "x".repeat(200 - JSON.stringify({ sentAt, padding: "" }).length) };
}

export const times = <T>(count: number, make: (index: number) => T): T[] =>
  Array.from({ length: count }, (_, index) => make(index));

/** The tasks of a `submitMany`, which answers for each apart. Throws if any was refused. */
export function accepted<Task>(answers: ({ ok: true; task: Task } | { ok: false; error: Error })[]): Task[] {
  const errors = answers.flatMap((answer) => (answer.ok ? [] : answer.error));
  if (errors.length === 0) return answers.flatMap((answer) => (answer.ok ? answer.task : []));
  const message = `submitMany refused ${errors.length} of ${answers.length} tasks: ${errors[0].message}`;
  throw new Error(message, { cause: errors[0] });
}

export const median = (values: number[]): number => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

/** Gives each item to `send`, with CALLERS of them under way at a time. */
export async function byCallers<T>(items: T[], send: (item: T) => Promise<unknown>): Promise<void> {
  const left = items.values();
  await Promise.all(
    times(CALLERS, async () => {
      for (const item of left) await send(item);
    }),
  );
}
