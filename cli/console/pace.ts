import { SECOND } from "../../shared/protocol/limits.ts";

const SHORTEST_REFRESH_MS = 2 * SECOND;
const REFRESH_MS_PER_CALL = 250;

/** How long to wait before repeating a read that takes about this many invocations. */
export const paceOf = (calls: number): number => Math.max(SHORTEST_REFRESH_MS, calls * REFRESH_MS_PER_CALL);
