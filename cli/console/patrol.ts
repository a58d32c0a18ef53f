import { asTaskberthError } from "../../shared/protocol/errors.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { Finding } from "../explain/finding.ts";
import type { Monitor } from "./monitor.ts";

const SHORTEST_REST_MS = 10 * SECOND;
/** An open page asks again within this much of when it was told to. */
const LATENESS_MS = 2 * SECOND;

/** What is known of a namespace from the last round. Until it has been read, it has no `findings` and no `error`. */
export interface Glance {
  namespace: string;
  findings?: Finding[];
  error?: string;
}

/** Keeps an eye on every namespace. It reads them one at a time, in the background, and only while it is asked. */
export function patrol(watched: Monitor) {
  const glances = new Map<string, Glance>();
  let nextRoundAt = 0;
  let expectedBy = 0;

  async function glanceAt(namespace: string): Promise<{ glance: Glance; restMs: number }> {
    try {
      const { findings, refreshMs } = await watched.read(namespace);
      return { glance: { namespace, findings }, restMs: refreshMs };
    } catch (error) {
      return { glance: { namespace, error: asTaskberthError(error).message }, restMs: 0 };
    }
  }

  async function goRound(namespaces: string[]): Promise<void> {
    nextRoundAt = Number.POSITIVE_INFINITY;
    let restInAllMs = 0;
    for (const namespace of namespaces) {
      const { glance, restMs } = await glanceAt(namespace);
      glances.set(namespace, glance);
      restInAllMs += restMs;
    }
    nextRoundAt = Date.now() + Math.max(SHORTEST_REST_MS, restInAllMs);
  }

  /** Gives what is known now, and starts another round if one is due. The page will ask again in `refreshMs`. */
  return (namespaces: string[], askedAt: number, refreshMs: number): Glance[] => {
    // What was learnt before every page went away would pass for the present, and could give a false all-clear.
    if (askedAt > expectedBy) glances.clear();
    expectedBy = Math.max(expectedBy, Date.now() + refreshMs + LATENESS_MS);
    const unread = namespaces.filter((namespace) => !glances.has(namespace));
    if (Date.now() >= nextRoundAt) void goRound(namespaces);
    else if (unread.length > 0 && Number.isFinite(nextRoundAt)) void goRound(unread);
    return namespaces.map((namespace) => glances.get(namespace) ?? { namespace });
  };
}
