import middy from "@middy/core";
import type { Context as LambdaContext } from "aws-lambda";
import type { Platform } from "../shared/platform.ts";
import type { FunctionId } from "../shared/protocol/names.ts";
import { Context, type Log, Memory } from "../shared/services/context.ts";
import { InvocationMeter, newMetrics, PlatformLogger } from "./telemetry.ts";

export type Handler = (event: unknown, lambda: LambdaContext) => Promise<unknown>;

/** A caller waits while its invocation matches for others; nobody waits for the dispatch function. */
const PASSES = { waitedFor: 4, redriven: 100 };

/** Gives each invocation its context, and finishes the afterwork and writes the metrics however it ends. */
export function defineFunction(id: FunctionId, handle: (ctx: Context, event: unknown) => Promise<unknown>) {
  return (platform: Platform): Handler => {
    const logger = new PlatformLogger(platform, id);
    const metrics = newMetrics();
    const memory = new Memory();
    const redriven = id === "dispatch";
    const running = new WeakMap<LambdaContext, { ctx: Context; meter: InvocationMeter }>();

    const begin = ({ context: lambda }: middy.Request) => {
      const at = (level: keyof Log) => (message: string, fields?: object) =>
        logger[level](message, { requestId: lambda.awsRequestId, ...fields });
      const log = { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
      const meter = new InvocationMeter(platform);
      const passes = redriven ? PASSES.redriven : PASSES.waitedFor;
      const remainingMs = () => lambda.getRemainingTimeInMillis();
      running.set(lambda, { ctx: new Context(platform, { memory, log, meter, remainingMs, passes, redriven }), meter });
    };
    const finish = async ({ context: lambda }: middy.Request) => {
      const invocation = running.get(lambda);
      await invocation?.ctx.finish();
      invocation?.meter.flush(metrics);
    };

    return middy<unknown, unknown>({ timeoutEarlyInMillis: 0 })
      .use({ before: begin, after: finish, onError: finish })
      .handler((event, lambda) => handle(running.get(lambda)?.ctx as Context, event));
  };
}
