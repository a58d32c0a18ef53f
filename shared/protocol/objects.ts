// The operations by which a producer or a worker reaches the payloads that are too large for a function.

import * as z from "zod";
import { textMap } from "./answers.ts";
import { fields, integer, list, name } from "./fields.ts";
import { childrenPage } from "./jobs.ts";
import { LIMITS } from "./limits.ts";
import { done, reads, takes } from "./operation.ts";
import { objectForm, objectId } from "./packing.ts";

/** A request to S3 that has been signed. It must have these headers, and begin within 15 minutes. */
const signedRequest = z.object({ url: z.string(), headers: textMap });
export type SignedRequest = z.output<typeof signedRequest>;

export const objectApi = {
  /** Signs the PUT of a new object, whose id the caller makes. One that nothing refers to is removed after a day. */
  "objects.upload": takes(objectForm).gives(signedRequest),
  /** Signs a GET. */
  "objects.download": reads(fields({ object: objectId })).gives(signedRequest),
  /** Says that the caller has done with its uploads. Those that nothing refers to are removed at once. */
  "objects.release": takes(fields({ objects: list(objectId, 1, LIMITS.batchItems) })).gives(done),
  /** The outcomes behind a payload that stands for the results of a fork's children. */
  "objects.children": reads(
    fields({ children: name, total: integer(0, LIMITS.forkChildren), from: integer(0, LIMITS.forkChildren) }),
  ).gives(childrenPage),
};
