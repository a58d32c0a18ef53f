/**
 * The version of requests, answers and inbox messages. It grows by optional fields alone, so that clients and workers
 * of every release can talk to every deployment.
 */
export const WIRE_VERSION = 1;

/** The version of the events that a deployment puts on its bus. */
export const EVENT_VERSION = 1;

/** The version in which a deployment writes what it keeps for itself: table items, wake-ups and local data folders. */
export const FORMAT_VERSION = 3;

/** A release reads every format up to its own. */
export const READABLE_FORMATS: readonly number[] = Array.from({ length: FORMAT_VERSION }, (_, index) => index + 1);
