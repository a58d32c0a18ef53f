import { Lazy, RemovalPolicy, Stack } from "aws-cdk-lib";
import type { Metric, MetricOptions } from "aws-cdk-lib/aws-cloudwatch";
import type { ITable } from "aws-cdk-lib/aws-dynamodb";
import type { BaseService } from "aws-cdk-lib/aws-ecs";
import type { IEventBus } from "aws-cdk-lib/aws-events";
import type { ILogGroup } from "aws-cdk-lib/aws-logs";
import type { IBucket } from "aws-cdk-lib/aws-s3";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import type { IQueue } from "aws-cdk-lib/aws-sqs";
import type { Construct } from "constructs";
import type { Environment } from "../../functions/environment.ts";
import type { Config } from "../../shared/protocol/config.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { dimensionValue } from "../../shared/protocol/metrics.ts";
import { DEFAULT_NAMESPACE } from "../../shared/protocol/operation.ts";
import { Access } from "./access.ts";
import { createAlarms } from "./alarms.ts";
import { Aliases, configuredNamespaces } from "./aliases.ts";
import { PayloadBucket } from "./bucket.ts";
import { createDashboard } from "./dashboard.ts";
import { DemandQueues } from "./demand.ts";
import {
  checkFleet,
  configureContainers,
  type FleetOptions,
  followDemand,
  protectBusyWorkers,
  startAfter,
} from "./fleet.ts";
import { createFunctions } from "./functions.ts";
import { ImportedTaskberth, type ImportOptions, TaskberthGrants } from "./grants.ts";
import { createLogGroup } from "./logs.ts";
import { deploymentMetric } from "./metrics.ts";
import { createAlarmTopic, createBus, createPagingRule } from "./paging.ts";
import { checkProps, type TaskberthProps } from "./props.ts";
import { createQueues } from "./queues.ts";
import { createTable } from "./table.ts";

/**
 * One Taskberth deployment: the control plane, its alarms and its dashboard.
 *
 * @example
 * const taskberth = new Taskberth(stack, "Tasks", {
 *   deployment: "media",
 *   config: { queues: [{ name: "render" }] },
 *   alarmEmail: "oncall@example.com",
 * });
 * taskberth.grantSubmit(api);
 * taskberth.grantWork(renderers.taskDefinition.taskRole);
 */
export class Taskberth extends TaskberthGrants {
  /** What callers pass as `deployment`, or set as `TASKBERTH_DEPLOYMENT`. */
  readonly deployment: string;
  /** Carries the cluster events, with the source `taskberth`. */
  readonly bus: IEventBus;
  /** Turns each message into a task. It is named `<deployment>-intake`. */
  readonly intakeQueue: IQueue;
  /** Hears every alarm, and a sentence for each address that nobody serves. */
  readonly alarmTopic: ITopic;
  /** Holds all state. It is here for backup plans; only the functions should write to it. */
  readonly table: ITable;
  /** Holds the payloads over 256 KiB. It is here for backup plans and VPC endpoint policies; callers need no grant on it. */
  readonly bucket: IBucket;
  /** The logs of every function. */
  readonly logGroup: ILogGroup;

  protected readonly access: Access;
  readonly #aliases: Aliases;
  readonly #config: Config;
  readonly #demandQueues: DemandQueues;

  constructor(scope: Construct, id: string, props: TaskberthProps = {}) {
    super(scope, id);
    const { deployment, config, eventSourceConcurrency } = checkProps(props);
    refuseNamesake(this, deployment);
    const { encryptionKey: key, removalPolicy = RemovalPolicy.RETAIN, backlogAlarmAfter } = props;

    const table = props.table ?? createTable(this, removalPolicy, props);
    const bucket = props.bucket ?? new PayloadBucket(this, props.table ? undefined : table, key);
    const logGroup = createLogGroup(this, removalPolicy, props);
    const queues = createQueues(this, deployment, key);
    const bus = createBus(this, deployment, key);
    const alarmTopic = createAlarmTopic(this, deployment, props);
    const access = new Access(this, { deployment, table, bucket, bus, alarmTopic, key });
    const demandQueues = new DemandQueues(config);

    const environment: Environment = {
      TASKBERTH_DEPLOYMENT: deployment,
      TASKBERTH_TABLE: table.tableName,
      TASKBERTH_BUS: bus.eventBusName,
      TASKBERTH_BUCKET: bucket.bucketName,
      TASKBERTH_INTAKE_URL: queues.intake.queue.queueUrl,
      TASKBERTH_REDRIVE_URL: queues.redrive.queue.queueUrl,
      TASKBERTH_TIMERS_URL: queues.timers.queue.queueUrl,
      TASKBERTH_LOG_LEVEL: props.logLevel ?? "INFO",
      TASKBERTH_DEMAND_QUEUES: Lazy.uncachedString({ produce: () => demandQueues.toString() }),
      ...(key && { TASKBERTH_INBOX_KEY: key.keyArn }),
    };
    const surroundings = { deployment, config, environment, queues, bucket, logGroup, access, eventSourceConcurrency };
    const functions = createFunctions(this, surroundings);
    const aliases = new Aliases(this, functions);
    for (const namespace of props.namespaces ?? configuredNamespaces(this, config)) aliases.declare(namespace);

    createPagingRule(this, deployment, bus, alarmTopic);
    const watched = { deployment, functions, queues, logGroup, backlogAlarmAfter, alarms: props.alarms };
    const alarms = createAlarms(this, watched, alarmTopic);
    if (props.dashboard !== false) createDashboard(this, watched, alarms);

    this.deployment = deployment;
    this.bus = bus;
    this.intakeQueue = queues.intake.queue;
    this.alarmTopic = alarmTopic;
    this.table = table;
    this.bucket = bucket;
    this.logGroup = logGroup;
    this.access = access;
    this.#aliases = aliases;
    this.#config = config;
    this.#demandQueues = demandQueues;
  }

  /**
   * The grants of a deployment that another CDK app defines, in this stack's account and region. A grant for a namespace
   * works only if the deployment's own stack declares that namespace.
   *
   * @example
   * Taskberth.fromDeploymentName(this, "Tasks", "media").grantSubmit(api, { namespace: "ml" });
   */
  static fromDeploymentName(scope: Construct, id: string, name: string, options: ImportOptions = {}): TaskberthGrants {
    return new ImportedTaskberth(scope, id, name, options);
  }

  protected declareNamespace(namespace: string): void {
    this.#aliases.declare(namespace);
  }

  /**
   * Gives an ECS service one worker for every `slotsPerWorker` of a queue's demand, rounded up. Its task role gets
   * `grantWork`, its containers get the deployment's name, and its busy workers protect themselves from scale-in.
   *
   * @example
   * taskberth.scaleFleet(renderers, { queue: "render", slotsPerWorker: 4, maxWorkers: 20 });
   */
  scaleFleet(service: BaseService, options: FleetOptions): void {
    const fleet = checkFleet(service, options, this.#config);
    const demand = this.metricDemand(fleet.queue, { namespace: fleet.namespace, period: fleet.scaleInAfter });
    followDemand(service, demand, fleet);
    protectBusyWorkers(service);
    configureContainers(service, this.deployment);
    const namespace = fleet.namespaceOnly ? fleet.namespace : undefined;
    this.grantWork(service.taskDefinition.taskRole, { namespace });
    startAfter(service, this.#aliases.target("census", { namespace }));
  }

  /**
   * A queue's running tasks plus the parked ones that could run, once a minute and zero included. It is for fleets that
   * `scaleFleet` does not cover. Calling this turns the metric on.
   */
  metricDemand(queue: string, options: MetricOptions & { namespace?: string } = {}): Metric {
    const { namespace = DEFAULT_NAMESPACE, ...metricOptions } = options;
    this.#demandQueues.add(namespace, queue);
    return deploymentMetric(this.deployment, "Demand", {
      statistic: "Maximum",
      ...metricOptions,
      dimensionsMap: { Namespace: dimensionValue(namespace), Queue: dimensionValue(queue) },
    });
  }
}

/** Two deployments of one name would only collide halfway through `cdk deploy`. */
function refuseNamesake(taskberth: Taskberth, deployment: string): void {
  const others = Stack.of(taskberth).node.findAll();
  const namesake = others.find((other) => other instanceof Taskberth && other.deployment === deployment);
  if (!namesake) return;
  const message = `${namesake.node.path} is already the deployment "${deployment}". Give ${taskberth.node.path} another "deployment".`;
  throw new TaskberthError("INVALID_REQUEST", message);
}
