import { CustomResource, Duration, Stack, Validations } from "aws-cdk-lib";
import { PolicyStatement, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import { Architecture, type FunctionProps, Function as Lambda, RecursiveLoop, Runtime } from "aws-cdk-lib/aws-lambda";
import type { ILogGroup } from "aws-cdk-lib/aws-logs";
import type { IBucket } from "aws-cdk-lib/aws-s3";
import { CfnSchedule } from "aws-cdk-lib/aws-scheduler";
import type { Construct } from "constructs";
import type { Environment } from "../../functions/environment.ts";
import type { QueueId } from "../../shared/platform.ts";
import type { Config } from "../../shared/protocol/config.ts";
import { FUNCTIONS, type FunctionId, functionName } from "../../shared/protocol/names.ts";
import { EVENT_SOURCE_WIRING, TICK, WIRING } from "../../shared/wiring.ts";
import { type Access, functionPermissions, type Permission, TEARDOWN_PERMISSIONS } from "./access.ts";
import { PayloadBucket } from "./bucket.ts";
import { type BundleId, functionCode } from "./code.ts";
import type { Queues } from "./queues.ts";

interface Surroundings {
  deployment: string;
  config: Config;
  environment: Environment;
  queues: Queues;
  bucket: IBucket;
  logGroup: ILogGroup;
  access: Access;
  eventSourceConcurrency: Record<QueueId, number>;
}

function createLambda(
  scope: Construct,
  id: BundleId,
  { config, environment, logGroup, access }: Surroundings,
  permissions: Permission[],
  props: Omit<FunctionProps, "runtime" | "handler" | "code">,
): Lambda {
  // Lambda's default role may write to every log group in the account.
  const role = new Role(scope, `${id}Role`, { assumedBy: new ServicePrincipal("lambda.amazonaws.com") });
  role.addToPrincipalPolicy(
    new PolicyStatement({ actions: ["logs:CreateLogStream", "logs:PutLogEvents"], resources: [logGroup.logGroupArn] }),
  );
  access.grant(role, permissions);
  const lambda = new Lambda(scope, `${id}Function`, {
    runtime: Runtime.NODEJS_24_X,
    architecture: Architecture.ARM_64,
    handler: "index.handler",
    code: functionCode(scope, id, config),
    environment,
    role,
    logGroup,
    ...props,
  });
  Validations.of(lambda).acknowledge({
    id: "AwsSolutions-L1",
    reason: "The bundles are built for Node 24 and tested on it; the runtime moves with a release of Taskberth.",
  });
  return lambda;
}

/** What no template lists is removed by a function, once those that could make more of it are gone. */
function createTeardown(scope: Construct, surroundings: Surroundings, functions: Record<FunctionId, Lambda>): void {
  const lambda = createLambda(scope, "teardown", surroundings, TEARDOWN_PERMISSIONS, {
    description: "Taskberth: Deletes the workers' inboxes with the stack, and empties a bucket that goes with it",
    timeout: Duration.minutes(10),
    memorySize: 256,
  });
  const inboxes = new CustomResource(scope, "Inboxes", {
    resourceType: "Custom::TaskberthInboxes",
    serviceToken: lambda.functionArn,
    serviceTimeout: Duration.minutes(15),
    properties: { Deployment: surroundings.deployment },
  });
  // So `census` is deleted first: a worker that lost its inbox would ask it for another.
  functions.census.node.addDependency(inboxes);

  const { bucket } = surroundings;
  if (!(bucket instanceof PayloadBucket) || bucket.node.scope !== scope) return;
  const objects = bucket.emptyOnDestroy(lambda);
  // An upload that was signed stops working when its signer's role is deleted.
  for (const signer of [functions.submit, functions.census]) signer.role?.node.addDependency(objects);
}

function tickEveryMinute(scope: Construct, id: FunctionId, lambda: Lambda): void {
  const role = new Role(scope, `${id}TickRole`, {
    assumedBy: new ServicePrincipal("scheduler.amazonaws.com", {
      conditions: { StringEquals: { "aws:SourceAccount": Stack.of(scope).account } },
    }),
  });
  role.addToPrincipalPolicy(
    new PolicyStatement({ actions: ["lambda:InvokeFunction"], resources: [lambda.functionArn] }),
  );
  // The next tick does whatever this one missed, so retries would only pile up behind an outage.
  lambda.configureAsyncInvoke({ retryAttempts: 0, maxEventAge: Duration.minutes(1) });
  const schedule = new CfnSchedule(scope, `${id}Tick`, {
    description: `Taskberth: Invokes ${id} every minute`,
    scheduleExpression: "rate(1 minute)",
    flexibleTimeWindow: { mode: "OFF" },
    target: {
      arn: lambda.functionArn,
      roleArn: role.roleArn,
      input: JSON.stringify(TICK),
      retryPolicy: { maximumRetryAttempts: 0, maximumEventAgeInSeconds: 60 },
    },
  });
  schedule.node.addDependency(role);
}

/** The functions of `WIRING`, with whatever triggers them. None reserves concurrency, of which a new account has 10. */
export function createFunctions(scope: Construct, surroundings: Surroundings): Record<FunctionId, Lambda> {
  const { deployment, queues, eventSourceConcurrency } = surroundings;
  const create = (id: FunctionId) => {
    const { description, timeoutSeconds, memoryMb, consumes, ticks } = WIRING[id];
    const lambda = createLambda(scope, id, surroundings, functionPermissions(id), {
      functionName: functionName(deployment, id),
      description: `Taskberth: ${description}`,
      timeout: Duration.seconds(timeoutSeconds),
      memorySize: memoryMb,
      // Timers and redrives send themselves on for as long as work waits. Lambda would cut such a chain at 16.
      recursiveLoop: RecursiveLoop.ALLOW,
    });
    if (consumes) {
      lambda.addEventSourceMapping("Source", {
        eventSourceArn: queues[consumes].queue.queueArn,
        batchSize: EVENT_SOURCE_WIRING.batchSize,
        maxConcurrency: eventSourceConcurrency[consumes],
        reportBatchItemFailures: true,
      });
    }
    if (ticks) tickEveryMinute(scope, id, lambda);
    return lambda;
  };
  const functions = Object.fromEntries(FUNCTIONS.map((id) => [id, create(id)])) as Record<FunctionId, Lambda>;
  createTeardown(scope, surroundings, functions);
  return functions;
}
