import { workerApi } from "../shared/protocol/api.ts";
import { ping } from "../shared/services/deployment.ts";
import { deregister } from "../shared/services/workers/expiry.ts";
import { register } from "../shared/services/workers/registration.ts";
import { report, storeProgress } from "../shared/services/workers/report.ts";
import { defineFunction } from "./handler.ts";
import { serve } from "./operations.ts";

export const createHandler = defineFunction(
  "census",
  serve(workerApi, {
    ping,
    register: (ctx, registration, namespace) => register(ctx, namespace, registration),
    report,
    progress: (ctx, progress, namespace) => storeProgress(ctx, namespace, progress),
    deregister: (ctx, { worker }) => deregister(ctx, worker),
  }),
);
