import { listen } from "../shared/features/replies/queues.ts";
import { advanceSequence, appendToSequence, describeSequence } from "../shared/features/sequences/operations.ts";
import { readStream } from "../shared/features/streams/reading.ts";
import { cancelTask, resumeTask, retryTask, runTaskNow } from "../shared/operations/control-task.ts";
import { ping } from "../shared/operations/deployment.ts";
import { describeTask } from "../shared/operations/describe-task.ts";
import { deleteJob } from "../shared/operations/erasure/deletion.ts";
import { moveTask } from "../shared/operations/moves/move.ts";
import { readResults, subscribe } from "../shared/operations/results.ts";
import { startCall, submit } from "../shared/operations/submit.ts";
import { producerApi } from "../shared/protocol/api.ts";
import { defineFunction } from "./handler.ts";
import { OBJECT_OPERATIONS } from "./objects.ts";
import { serve } from "./operations.ts";

export const createHandler = defineFunction(
  "submit",
  serve("producer", producerApi, {
    ping,
    submit: (ctx, { tasks }, namespace) => submit(ctx, namespace, tasks),
    request: (ctx, request, namespace) => startCall(ctx, namespace, request),
    results: (ctx, { ids }, namespace) =>
      readResults(
        ctx,
        namespace,
        ids.map((id) => ({ id })),
      ),
    listen: (ctx, { listener }, namespace) => listen(ctx, namespace, listener),
    subscribe: (ctx, subscription, namespace) => subscribe(ctx, namespace, subscription),
    stream: (ctx, { id, after }, namespace) => readStream(ctx, { namespace, id }, after),
    describe: (ctx, { id, ...options }, namespace) => describeTask(ctx, { namespace, id }, options),
    cancel: (ctx, { id }, namespace) => cancelTask(ctx, { namespace, id }),
    resume: (ctx, { id, ...resume }, namespace) => resumeTask(ctx, { namespace, id }, resume),
    retry: (ctx, { id, requestId, ...changes }, namespace) => retryTask(ctx, { namespace, id }, requestId, changes),
    runNow: (ctx, { id, requestId }, namespace) => runTaskNow(ctx, { namespace, id }, requestId),
    move: (ctx, { id, ...move }, namespace) => moveTask(ctx, { namespace, id }, move),
    delete: (ctx, { id, ...conditions }, namespace) => deleteJob(ctx, { namespace, id }, conditions),
    ...OBJECT_OPERATIONS,
    "sequences.append": (ctx, { name, ...request }, namespace) => appendToSequence(ctx, { namespace, name }, request),
    "sequences.advance": (ctx, { name, head }, namespace) => advanceSequence(ctx, { namespace, name }, head),
    "sequences.describe": (ctx, { name }, namespace) => describeSequence(ctx, { namespace, name }),
  }),
);
