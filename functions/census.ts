import { workerApi } from "../shared/protocol/api.ts";
import { ping } from "../shared/services/operations/deployment.ts";
import { deregister } from "../shared/services/operations/leases.ts";
import { register } from "../shared/services/operations/register.ts";
import { report } from "../shared/services/operations/report.ts";
import { readChildren, storeProgress } from "../shared/services/operations/running-task.ts";
import { defineFunction } from "./handler.ts";
import { serve } from "./operations.ts";

export const createHandler = defineFunction(
  "census",
  serve(workerApi, {
    ping,
    register: (ctx, registration, namespace) => register(ctx, namespace, registration),
    report,
    progress: (ctx, progress, namespace) => storeProgress(ctx, namespace, progress),
    children: (ctx, request, namespace) => readChildren(ctx, namespace, request),
    deregister: (ctx, { worker }) => deregister(ctx, worker),
  }),
);
