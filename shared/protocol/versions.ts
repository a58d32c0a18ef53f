/**
 * The version of requests, answers and inbox messages. It grows by optional fields alone, so that clients and workers
 * of every release can talk to every deployment.
 */
export const WIRE_VERSION = 1;

/** The version of the events that a deployment puts on its bus. */
export const EVENT_VERSION = 1;

/** The newest version of what a deployment keeps for itself: table items, wake-up messages and local data folders. */
export const FORMAT_VERSION = 2;

/** Whatever the first format can express is still written in it, so that older code can read it during a deploy. */
export const FIRST_FORMAT = 1;
