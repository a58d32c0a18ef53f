import { readOutcomes } from "../shared/features/forks/outcomes.ts";
import { objectName } from "../shared/objects/objects.store.ts";
import { inParallel } from "../shared/parallel.ts";
import type { objectApi } from "../shared/protocol/objects.ts";
import type { Implementations } from "./operations.ts";

/** Producers and workers reach large payloads in the same way. */
export const OBJECT_OPERATIONS: Implementations<typeof objectApi> = {
  "objects.upload": (ctx, form, namespace) => ctx.objects.signUpload(objectName(namespace, form.object), form),
  "objects.download": (ctx, { object }, namespace) => ctx.objects.signDownload(objectName(namespace, object)),
  async "objects.release"(ctx, { objects }, namespace) {
    await inParallel(objects, (id) => ctx.objects.removeUnlessHeld(objectName(namespace, id)));
  },
  "objects.children": (ctx, { children, total, from }, namespace) =>
    readOutcomes(ctx, { namespace, id: children }, total, from),
};
