// A function does not learn who invoked it, but it does learn by which alias, and IAM can grant one alias alone. So a
// grant that is narrower than a whole function is a grant on an alias, whose name says what it allows.

import { namespaceDigest } from "./names.ts";
import type { Operation } from "./operation.ts";
import { quote } from "./text.ts";

/** The function that serves each role, and the construct's method that grants it. */
export const ROLES = {
  producer: { id: "submit", grant: "grantSubmit" },
  worker: { id: "census", grant: "grantWork" },
  operator: { id: "admin", grant: "grantOperate" },
} as const;

/** What a caller acts as. Each role has a function and a grant of its own. */
export type Role = keyof typeof ROLES;

/** What a grant is narrowed to. With neither field, it covers the whole function. */
export interface Reach {
  namespace?: string;
  readsOnly?: boolean;
}

/** The alias that stands for a reach. Undefined is the function's bare name. */
export function aliasOf({ namespace, readsOnly }: Reach): string | undefined {
  if (namespace === undefined) return readsOnly ? "read" : undefined;
  return `${readsOnly ? "read" : "all"}-${namespaceDigest(namespace)}`;
}

/** Every reach that allows an operation in a namespace. Those that see the whole deployment come first. */
export function reachesFor({ isRead, isDeploymentWide }: Operation, namespace: string): Reach[] {
  const scopes: Reach[] = isDeploymentWide ? [{}] : [{}, { namespace }];
  return scopes.flatMap((scope) => (isRead ? [scope, { ...scope, readsOnly: true }] : [scope]));
}

/** The narrowest grants that allow an operation, as an error names them. */
export function grantFor(role: Role, { isRead, isDeploymentWide }: Operation, namespace: string): string {
  const methods = `${ROLES[role].grant}()${isRead ? " or grantRead()" : ""}`;
  return isDeploymentWide ? `${methods} for the whole deployment` : `${methods} for the namespace ${quote(namespace)}`;
}
