import { Duration } from "aws-cdk-lib";
import {
  Alarm,
  type AlarmProps,
  ComparisonOperator,
  MathExpression,
  Metric,
  TreatMissingData,
} from "aws-cdk-lib/aws-cloudwatch";
import { SnsAction } from "aws-cdk-lib/aws-cloudwatch-actions";
import type { Function as Lambda } from "aws-cdk-lib/aws-lambda";
import type { ILogGroup } from "aws-cdk-lib/aws-logs";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import type { Construct } from "constructs";
import { QUEUES } from "../../shared/platform.ts";
import type { MetricName } from "../../shared/protocol/metrics.ts";
import { DEFAULT_DEPLOYMENT, FUNCTIONS, type FunctionId } from "../../shared/protocol/names.ts";
import { busName, pagingRuleName } from "../../shared/protocol/paging.ts";
import type { AlarmSettings } from "./alarm-settings.ts";
import { deploymentMetric, MINUTELY } from "./metrics.ts";
import { deadLetterQueueName, type Queues } from "./queues.ts";

export interface Watched {
  deployment: string;
  functions: Record<FunctionId, Lambda>;
  queues: Queues;
  logGroup: ILogGroup;
  backlogAlarmAfter?: Duration;
  alarms?: AlarmSettings;
}

type AlarmKey = keyof AlarmSettings;
type Definition = Pick<AlarmProps, "metric" | "alarmDescription"> & Partial<AlarmProps>;

function thresholdOf({ alarms }: Watched, key: AlarmKey): number | undefined {
  const setting = alarms?.[key];
  return typeof setting === "object" ? setting.threshold : undefined;
}

function total<Id extends string>(label: string, ids: readonly Id[], metricOf: (id: Id) => Metric): MathExpression {
  // Ids are scoped to a whole graph, in which two totals may meet.
  const usingMetrics = Object.fromEntries(ids.map((id) => [`${id}_${label.replaceAll(" ", "")}`, metricOf(id)]));
  return new MathExpression({ label, expression: `SUM([${Object.keys(usingMetrics)}])`, usingMetrics, ...MINUTELY });
}

function definitions(watched: Watched): Record<AlarmKey, Definition> {
  const { deployment, functions, queues, backlogAlarmAfter = Duration.minutes(15) } = watched;
  const backlogAge = Duration.seconds(thresholdOf(watched, "backlogAge") ?? backlogAlarmAfter.toSeconds());
  const silentMinutes = thresholdOf(watched, "sweepStopped") ?? 5;
  const flag = deployment === DEFAULT_DEPLOYMENT ? "" : ` --deployment ${deployment}`;
  const run = (command: string) => `\`npx taskberth ${command}${flag}\``;
  const logs = `the log group ${watched.logGroup.logGroupName}`;
  const deadLetters = QUEUES.map((id) => deadLetterQueueName(deployment, id)).join(", ");

  /** From the sweep. A minute without one says nothing of the queues, so the alarm keeps its state. */
  const level = (name: MetricName) => ({
    metric: deploymentMetric(deployment, name, { statistic: "Maximum" }),
    treatMissingData: TreatMissingData.IGNORE,
  });
  /** For what is emitted as it happens. The alarm clears after a quiet quarter of an hour, so a trickle does not flap it. */
  const recently = { evaluationPeriods: 15, datapointsToAlarm: 1 };
  const occurrences = (name: MetricName) => ({
    metric: deploymentMetric(deployment, name, { statistic: "Sum" }),
    ...recently,
  });
  /** Every caller retries, so one bad minute is not worth a page. */
  const lasting = { evaluationPeriods: 5, datapointsToAlarm: 3 };

  return {
    unserved: {
      ...level("UnservedDispatches"),
      alarmDescription: `Tasks are waiting that no worker can take. Run ${run("why")} for the queue, the reason and the remedy.`,
    },
    backlogAge: {
      ...level("BacklogAge"),
      threshold: backlogAge.toSeconds(),
      alarmDescription: `A task has waited in a backlog for ${backlogAge.toHumanString()} or more. Run ${run("why")} to see which queue; it usually needs more workers.`,
    },
    failedTasks: {
      ...occurrences("TasksFailed"),
      alarmDescription: `Tasks have failed for good. Run ${run("why")} for their errors, and retry them once the cause is mended.`,
    },
    blockedSequences: {
      ...level("BlockedSequences"),
      alarmDescription: `A sequence has stopped at a failed item. Run ${run("why")} to find it, then retry or skip the item.`,
    },
    intakeSetAside: {
      ...occurrences("IntakeSetAside"),
      alarmDescription: `Messages on the intake queue were refused, and are kept aside. Run ${run("intake list")} for the cause of each, then replay or delete it.`,
    },
    deadLetters: {
      metric: total("Dead letters", QUEUES, (id) =>
        queues[id].deadLetters.metricApproximateNumberOfMessagesVisible(MINUTELY),
      ),
      evaluationPeriods: 5,
      datapointsToAlarm: 1,
      alarmDescription: `Messages could not be handled, and wait in a dead-letter queue (${deadLetters}). Those from intake are tasks, and expire 14 days after they were sent. Run ${run("doctor --role operator producer")}, look for errors in ${logs}, then redrive the intake one in the SQS console and purge the others.`,
    },
    functionErrors: {
      // A fault that a handler answers for is no error to Lambda, which counts crashes and timeouts.
      metric: total("Errors", [...FUNCTIONS, "answered"], (id) =>
        id === "answered"
          ? deploymentMetric(deployment, "Faults", { statistic: "Sum" })
          : functions[id].metricErrors(MINUTELY),
      ),
      ...lasting,
      alarmDescription: `Taskberth's functions keep failing. Accepted tasks are kept. Run ${run("doctor --role operator producer")}, and look for errors in ${logs}.`,
    },
    functionThrottles: {
      metric: total("Throttles", FUNCTIONS, (id) => functions[id].metricThrottles(MINUTELY)),
      ...lasting,
      alarmDescription: `Lambda keeps throttling Taskberth's functions. Raise the account's quota of concurrent executions, and run ${run("status")} to see what has fallen behind.`,
    },
    sweepStopped: {
      metric: deploymentMetric(deployment, "Sweeps", { statistic: "Sum" }),
      comparisonOperator: ComparisonOperator.LESS_THAN_THRESHOLD,
      threshold: 1,
      evaluationPeriods: silentMinutes,
      treatMissingData: TreatMissingData.BREACHING,
      alarmDescription: `No sweep has finished for ${silentMinutes} minutes, so lost timers are not repaired and the alarms on queues and sequences are blind. Run ${run("status")} for the last sweep, check that the expiry function's schedule is enabled, and look for errors in ${logs}.`,
    },
    pagingFailed: {
      metric: new Metric({
        namespace: "AWS/Events",
        metricName: "FailedInvocations",
        // A rule's name alone would mean a rule of the account's default bus.
        dimensionsMap: { EventBusName: busName(deployment), RuleName: pagingRuleName(deployment) },
        statistic: "Sum",
        ...MINUTELY,
      }),
      ...recently,
      alarmDescription: `A page about tasks that nobody serves did not reach this topic. Run ${run("why")} for what it was about. Then check that the topic's policy, and its key's, let the role of the rule ${pagingRuleName(deployment)} publish.`,
    },
  };
}

/** Each metric in an alarm is billed by the month, so the alarms watch totals and their number is fixed. */
export function createAlarms(scope: Construct, watched: Watched, topic: ITopic): Alarm[] {
  const create = (key: AlarmKey, definition: Definition) => {
    const name = key.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`);
    const alarm = new Alarm(scope, `${name}Alarm`, {
      alarmName: `${watched.deployment}-${name}`,
      threshold: thresholdOf(watched, key) ?? 1,
      comparisonOperator: ComparisonOperator.GREATER_THAN_OR_EQUAL_TO_THRESHOLD,
      evaluationPeriods: 1,
      treatMissingData: TreatMissingData.NOT_BREACHING,
      ...definition,
    });
    alarm.addAlarmAction(new SnsAction(topic));
    alarm.addOkAction(new SnsAction(topic));
    return alarm;
  };
  const all = Object.entries(definitions(watched)) as [AlarmKey, Definition][];
  return all.filter(([key]) => watched.alarms?.[key] !== false).map(([key, definition]) => create(key, definition));
}
