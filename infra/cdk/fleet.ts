import { ArnFormat, Duration, Lazy, Stack } from "aws-cdk-lib";
import { ScalableTarget } from "aws-cdk-lib/aws-applicationautoscaling";
import type { Metric } from "aws-cdk-lib/aws-cloudwatch";
import { BaseService, type CfnTaskDefinition } from "aws-cdk-lib/aws-ecs";
import { Grant } from "aws-cdk-lib/aws-iam";
import type { IConstruct } from "constructs";
import * as z from "zod";
import { type Config, declaredQueue } from "../../shared/protocol/config.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { fields, flag, integer, name } from "../../shared/protocol/fields.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { ECS_FLEET_VARIABLE, ECS_PROTECTION_VARIABLE } from "../../shared/protocol/names.ts";
import { DEFAULT_NAMESPACE } from "../../shared/protocol/operation.ts";
import { nearest, quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { acknowledgeWildcard } from "./access.ts";
import { refuseTokens } from "./props.ts";
import { createScalingPolicies } from "./scaling-policies.ts";

export interface FleetOptions {
  /** The queue whose demand sets the size of the service. */
  readonly queue: string;
  /** @default "default" */
  readonly namespace?: string;
  /**
   * Gives the service `grantWork` for that namespace alone. Its workers must be of a release that knows such grants.
   * @default false
   */
  readonly namespaceOnly?: boolean;
  /** How many of the queue's tasks one ECS task runs at once. That is usually its worker's `concurrency`. */
  readonly slotsPerWorker: number;
  /** From 1 to 5,000. */
  readonly maxWorkers: number;
  /** @default 0 */
  readonly minWorkers?: number;
  /**
   * The service is sized for the highest demand of this long a time, so that a short lull does not shrink it.
   * Give whole minutes, from 1 to 60.
   * @default 5 minutes
   */
  readonly scaleInAfter?: Duration;
}

/** The most tasks that ECS runs in one service. */
const LARGEST_SERVICE = 5000;
/** The most that Fargate allows. ECS's own 30 s could cut a worker off before it had handed its tasks back. */
const STOP_TIMEOUT_SECONDS = 120;

function isWholeMinutesUpToAnHour(value: unknown): boolean {
  if (!(value instanceof Duration) || value.isUnresolved()) return false;
  const minutes = value.toMinutes({ integral: false });
  return Number.isInteger(minutes) && minutes >= 1 && minutes <= 60;
}

const fleetOptions = fields({
  queue: name,
  namespace: name.default(DEFAULT_NAMESPACE),
  namespaceOnly: flag.default(false),
  slotsPerWorker: integer(1, LIMITS.concurrency),
  maxWorkers: integer(1, LARGEST_SERVICE),
  minWorkers: integer(0, LARGEST_SERVICE).default(0),
  scaleInAfter: z
    .custom<Duration>(isWholeMinutesUpToAnHour, "must be a CDK Duration of 1 to 60 whole minutes")
    .default(() => Duration.minutes(5)),
} satisfies Record<keyof FleetOptions, z.ZodType>).refine((fleet) => fleet.minWorkers <= fleet.maxWorkers, {
  path: ["minWorkers"],
  message: "must not be above maxWorkers",
});

/** Fails at synthesis on a fleet that would deploy and then never start a worker. */
export function checkFleet(service: unknown, options: FleetOptions, config: Config): Required<FleetOptions> {
  const refuse = (why: string) => new TaskberthError("INVALID_REQUEST", `Invalid scaleFleet: ${why}.`);
  if (!(service instanceof BaseService)) {
    throw refuse("the service must be an ECS service that this app defines, such as a FargateService or an Ec2Service");
  }
  refuseTokens({ ...options, scaleInAfter: undefined }, "scaleFleet");
  const fleet = validate(fleetOptions, options, "scaleFleet");
  const { queue, namespace } = fleet;
  if (config.queues.length === 0 || declaredQueue(config, namespace, queue)) return fleet;

  const names = config.queues.filter((each) => each.namespace === namespace).map((each) => each.name);
  const hint =
    names.length > 0 ? `the nearest is ${quote(nearest(queue, names))}` : `the namespace ${quote(namespace)} has none`;
  throw refuse(`${quote(queue)} is not a declared queue; ${hint}`);
}

/** Makes the service's desired count follow the demand. */
export function followDemand(service: BaseService, demand: Metric, fleet: Required<FleetOptions>): void {
  const taskCount = service.autoScaleTaskCount({ minCapacity: fleet.minWorkers, maxCapacity: fleet.maxWorkers });
  // CDK's own `scaleOnMetric` takes 40 steps at most, so the policies are attached to the target beneath it.
  for (const target of taskCount.node.children) {
    if (target instanceof ScalableTarget) createScalingPolicies(target, demand, fleet);
  }
}

/** Lets the service's workers protect their ECS tasks from scale-in. */
export function protectBusyWorkers(service: BaseService): void {
  const { taskDefinition, cluster } = service;
  const tasks = Stack.of(service).formatArn({
    service: "ecs",
    resource: "task",
    resourceName: `${cluster.clusterName}/*`,
    arnFormat: ArnFormat.SLASH_RESOURCE_NAME,
  });
  const grantee = taskDefinition.taskRole;
  Grant.addToPrincipal({ grantee, actions: ["ecs:UpdateTaskProtection"], resourceArns: [tasks] });
  acknowledgeWildcard(grantee, tasks, "ECS names each task at run time, within its cluster.");
}

type Container = CfnTaskDefinition.ContainerDefinitionProperty & {
  environment?: CfnTaskDefinition.KeyValuePairProperty[];
  secrets?: CfnTaskDefinition.SecretProperty[];
};

/** Tells each container of the service what a worker needs to know. What a container sets for itself stands. */
export function configureContainers(service: BaseService, deployment: string): void {
  const variables = Object.entries({
    TASKBERTH_DEPLOYMENT: deployment,
    [ECS_PROTECTION_VARIABLE]: "true",
    [ECS_FLEET_VARIABLE]: service.node.addr.slice(-12),
  }).map(([name, value]) => ({ name, value }));
  const withDefaults = ({ environment = [], stopTimeout = STOP_TIMEOUT_SECONDS, ...container }: Container) => {
    const own = [...environment, ...(container.secrets ?? [])].map(({ name }) => name);
    const added = variables.filter(({ name }) => !own.includes(name));
    return { ...container, stopTimeout, environment: [...environment, ...added] };
  };

  // A container's `stopTimeout` cannot be set once it is made. This way also reaches those that are added later.
  const resource = service.taskDefinition.node.defaultChild as CfnTaskDefinition;
  const containers = resource.containerDefinitions;
  resource.containerDefinitions = Lazy.uncachedAny({
    produce: (context) => context.resolve(containers)?.map(withDefaults),
  });
}

/**
 * A worker that finds no deployment exits, and ECS would roll a first deploy back for that. Another stack is left alone,
 * since the deployment's may depend on it.
 */
export function startAfter(service: BaseService, census: IConstruct): void {
  if (Stack.of(service) === Stack.of(census)) service.node.defaultChild?.node.addDependency(census);
}
