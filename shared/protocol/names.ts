import { createHash } from "node:crypto";
import * as z from "zod";

export const DEFAULT_DEPLOYMENT = "taskberth";

const RULE = "must be 1 to 32 letters, digits and hyphens, starting with a letter";

/** Has no underscore, so that one deployment's inbox prefix never matches another's inboxes. */
export const deploymentName = z.string(RULE).regex(/^[a-zA-Z][a-zA-Z0-9-]{0,31}$/, RULE);

export const FUNCTIONS = ["submit", "census", "admin", "intake", "dispatch", "expiry", "cron"] as const;
export type FunctionId = (typeof FUNCTIONS)[number];

/** What a caller invokes: a function, or one of its aliases. */
export function functionName(deployment: string, id: FunctionId, alias?: string): string {
  return alias === undefined ? `${deployment}-${id}` : `${deployment}-${id}:${alias}`;
}

/**
 * Stands for a namespace in the names of AWS resources. It always has eight characters, so a policy for the names that
 * begin with one digest covers no other. The longest inbox name has room for no more.
 */
export function namespaceDigest(namespace: string): string {
  return createHash("sha256").update(namespace).digest("base64url").slice(0, 8);
}

/** How the names of a deployment's inboxes begin or, with a digest, those of one namespace. The worker's id follows. */
export function inboxPrefix(deployment: string, digest?: string): string {
  return digest === undefined ? `${deployment}_inbox_` : `${deployment}_inbox_${digest}_`;
}

/** The same for the queues on which waiting clients hear news. The listener's id follows. */
export function replyPrefix(deployment: string, digest?: string): string {
  return digest === undefined ? `${deployment}_reply_` : `${deployment}_reply_${digest}_`;
}

/** The id of the worker whose inbox has this name or URL. */
export const workerOfInbox = (name: string): string => name.slice(name.lastIndexOf("_") + 1);

/** `scaleFleet` sets this to "true" in a service's containers, which tells busy workers to protect their ECS task. */
export const ECS_PROTECTION_VARIABLE = "TASKBERTH_ECS_PROTECTION";
/** `scaleFleet` sets this to a name for the service, which its workers register as their `fleet`. */
export const ECS_FLEET_VARIABLE = "TASKBERTH_ECS_FLEET";
