import { SECOND } from "../../../shared/protocol/limits.ts";

/** The time between two reads of a task whose news is pushed. Such a read only makes up for a lost message. */
export const SLOW_GAP_MS = 15 * SECOND;
export const FIRST_GAP_MS = 20;
export const READ_TIMEOUT_MS = 10 * SECOND;

/** Without pushes, the time between two reads grows for as long as they find nothing. */
export const nextGap = (gapMs: number): number => Math.min(SECOND, Math.max(FIRST_GAP_MS, Math.ceil(gapMs * 1.5)));
