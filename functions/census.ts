import { readSteps, storeStep } from "../shared/features/steps/steps.ts";
import { storeChunks } from "../shared/features/streams/writing.ts";
import { ping } from "../shared/operations/deployment.ts";
import { deregister } from "../shared/operations/leases.ts";
import { register } from "../shared/operations/register.ts";
import { report } from "../shared/operations/report.ts";
import { readChildren, storeProgress } from "../shared/operations/running-task.ts";
import { workerApi } from "../shared/protocol/api.ts";
import { listening } from "../shared/workers/trouble.ts";
import { defineFunction } from "./handler.ts";
import { OBJECT_OPERATIONS } from "./objects.ts";
import { serve } from "./operations.ts";

export const createHandler = defineFunction(
  "census",
  serve("worker", workerApi, {
    ping,
    register: (ctx, registration, namespace) => listening(ctx, register(ctx, namespace, registration)),
    report: (ctx, sent) => listening(ctx, report(ctx, sent)),
    progress: (ctx, progress, namespace) => storeProgress(ctx, namespace, progress),
    emit: (ctx, emission, namespace) => storeChunks(ctx, namespace, emission),
    step: (ctx, step, namespace) => storeStep(ctx, namespace, step),
    steps: (ctx, request, namespace) => readSteps(ctx, namespace, request),
    children: (ctx, request, namespace) => readChildren(ctx, namespace, request),
    deregister: (ctx, { worker }) => deregister(ctx, worker),
    ...OBJECT_OPERATIONS,
  }),
);
