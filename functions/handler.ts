import middy from "@middy/core";
import type { Context as LambdaContext } from "aws-lambda";
import { Context, type Log, Memory } from "../shared/context.ts";
import { storeLooseCounts } from "../shared/features/history/counting.ts";
import { FEATURES } from "../shared/features.ts";
import type { Platform } from "../shared/platform.ts";
import type { FunctionId } from "../shared/protocol/names.ts";
import { recordTrouble } from "../shared/workers/trouble.ts";
import { InvocationMeter, newMetrics, PlatformLogger } from "./telemetry.ts";

export type Handler = (event: unknown, lambda: LambdaContext) => Promise<unknown>;

/** The eighth part of a function's ARN is the alias or version that was invoked. `$LATEST` is the function itself. */
function aliasIn(arn = ""): string | undefined {
  const qualifier = arn.split(":")[7];
  return qualifier === "$LATEST" ? undefined : qualifier;
}

/** Gives each invocation its context, and sends its wake-ups and writes the metrics however it ends. */
export function defineFunction(id: FunctionId, handle: (ctx: Context, event: unknown) => Promise<unknown>) {
  return (platform: Platform): Handler => {
    const logger = new PlatformLogger(platform, id);
    const metrics = newMetrics();
    const memory = new Memory();
    const isDispatch = id === "dispatch";
    const running = new WeakMap<LambdaContext, { ctx: Context; meter: InvocationMeter }>();

    const begin = ({ context: lambda }: middy.Request) => {
      const at = (level: keyof Log) => (message: string, fields?: object) =>
        logger[level](message, { requestId: lambda.awsRequestId, ...fields });
      const log = { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
      const meter = new InvocationMeter(platform);
      const remainingMs = () => lambda.getRemainingTimeInMillis();
      const alias = aliasIn(lambda.invokedFunctionArn);
      const ctx = new Context(platform, { features: FEATURES, memory, log, meter, remainingMs, isDispatch, alias });
      running.set(lambda, { ctx, meter });
    };
    const finish = async ({ context: lambda }: middy.Request) => {
      const invocation = running.get(lambda);
      if (!invocation) return;
      const { ctx, meter } = invocation;
      // A search that a starved table has defeated would come straight back, and fail again.
      if (ctx.table.requests.isStarved) ctx.wakeups.dropSearches();
      await ctx.attempt("send wake-ups", () => ctx.wakeups.send());
      await ctx.attempt("record trouble", () => recordTrouble(ctx));
      await storeLooseCounts(ctx).catch((error) => ctx.fault("Could not add to a queue's history", error));
      meter.flush(metrics);
    };

    return middy<unknown, unknown>({ timeoutEarlyInMillis: 0 })
      .use({ before: begin, after: finish, onError: finish })
      .handler((event, lambda) => handle(running.get(lambda)?.ctx as Context, event));
  };
}
