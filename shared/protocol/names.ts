import * as z from "zod";

export const DEFAULT_DEPLOYMENT = "taskberth";

const RULE = "must be 1 to 32 letters, digits and hyphens, starting with a letter";

/** Has no underscore, so that one deployment's inbox prefix never matches another's inboxes. */
export const deploymentName = z.string(RULE).regex(/^[a-zA-Z][a-zA-Z0-9-]{0,31}$/, RULE);

export const FUNCTIONS = ["submit", "census", "admin", "intake", "dispatch", "expiry", "cron"] as const;
export type FunctionId = (typeof FUNCTIONS)[number];

export const functionName = (deployment: string, id: FunctionId): string => `${deployment}-${id}`;

/** An inbox's name is this, then its worker's id. */
export const inboxPrefix = (deployment: string): string => `${deployment}_inbox_`;

/** `scaleFleet` sets this to "true" in a service's containers, which tells busy workers to protect their ECS task. */
export const ECS_PROTECTION_VARIABLE = "TASKBERTH_ECS_PROTECTION";
/** `scaleFleet` sets this to a name for the service, which its workers register as their `fleet`. */
export const ECS_FLEET_VARIABLE = "TASKBERTH_ECS_FLEET";
