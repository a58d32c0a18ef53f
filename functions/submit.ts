import { producerApi } from "../shared/protocol/api.ts";
import { ping } from "../shared/services/deployment.ts";
import { advance, append } from "../shared/services/sequences/feed.ts";
import { describeSequence } from "../shared/services/sequences/operations.ts";
import { cancelTask, resumeTask, retryTask } from "../shared/services/tasks/control.ts";
import { describeTask } from "../shared/services/tasks/describe.ts";
import { readResults } from "../shared/services/tasks/results.ts";
import { startRequest, submit } from "../shared/services/tasks/submit.ts";
import { defineFunction } from "./handler.ts";
import { serve } from "./operations.ts";

export const createHandler = defineFunction(
  "submit",
  serve(producerApi, {
    ping,
    submit: (ctx, { tasks }, namespace) => submit(ctx, namespace, tasks),
    request: (ctx, request, namespace) => startRequest(ctx, namespace, request),
    results: (ctx, { ids }, namespace) => readResults(ctx, namespace, ids),
    describe: (ctx, { id }, namespace) => describeTask(ctx, { namespace, id }),
    cancel: (ctx, { id }, namespace) => cancelTask(ctx, { namespace, id }),
    resume: (ctx, { id, ...resume }, namespace) => resumeTask(ctx, { namespace, id }, resume),
    retry: (ctx, { id, requestId }, namespace) => retryTask(ctx, { namespace, id }, requestId),
    "sequences.append": (ctx, { name, ...request }, namespace) => append(ctx, { namespace, name }, request),
    "sequences.advance": (ctx, { name, head }, namespace) => advance(ctx, { namespace, name }, head),
    "sequences.describe": (ctx, { name }, namespace) => describeSequence(ctx, { namespace, name }),
  }),
);
