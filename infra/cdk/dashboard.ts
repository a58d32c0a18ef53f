import { Duration, Stack } from "aws-cdk-lib";
import { type Alarm, AlarmStatusWidget, Dashboard, GraphWidget, type IMetric } from "aws-cdk-lib/aws-cloudwatch";
import type { Function as Lambda } from "aws-cdk-lib/aws-lambda";
import type { Construct } from "constructs";
import type { MetricName } from "../../shared/protocol/metrics.ts";
import { FUNCTIONS } from "../../shared/protocol/names.ts";
import type { Watched } from "./alarms.ts";
import { deploymentMetric, MINUTELY } from "./metrics.ts";

/** Reads top to bottom: is anything wrong, is work waiting, is it flowing, is the control plane well. */
export function createDashboard(scope: Construct, watched: Watched, alarms: Alarm[]): void {
  const { deployment, functions, queues } = watched;
  const graph = (title: string, left: IMetric[], right: IMetric[] = []) =>
    new GraphWidget({ title, left, right, width: 8, leftYAxis: { min: 0 }, rightYAxis: { min: 0 } });
  const own = (statistic: string, ...names: MetricName[]) =>
    names.map((name) => deploymentMetric(deployment, name, { statistic, label: `${name} (${statistic})` }));
  const perFunction = (metricOf: (lambda: Lambda, options: object) => IMetric) =>
    FUNCTIONS.map((id) => metricOf(functions[id], { ...MINUTELY, label: id }));
  const latencies: MetricName[] = ["SyncDispatchLatency", "BacklogDispatchLatency"];
  // CloudWatch refuses this widget where it lists no alarm.
  const status = new AlarmStatusWidget({ title: `Taskberth ${deployment}`, alarms, width: 24 });

  new Dashboard(scope, "Dashboard", {
    // Dashboards are named across regions.
    dashboardName: `${deployment}-${Stack.of(scope).region}`,
    defaultInterval: Duration.hours(3),
    widgets: [
      ...(alarms.length > 0 ? [[status]] : []),
      [
        graph("Served by nobody", own("Maximum", "UnservedDispatches", "BlockedSequences")),
        graph("Backlog", own("Maximum", "BacklogSize"), own("Maximum", "BacklogAge")),
        graph("Slots", own("Average", "SlotsUsed", "SlotsFree")),
      ],
      [
        graph("Tasks dispatched", own("Sum", "SyncMatches", "BacklogMatches")),
        graph("Dispatch latency", [...own("p50", ...latencies), ...own("p99", ...latencies)]),
        graph("Failed and held back", own("Sum", "TasksFailed", "IntakeSetAside"), own("Sum", "Throttles")),
      ],
      [
        graph(
          "Function errors",
          perFunction((lambda, options) => lambda.metricErrors(options)),
          own("Sum", "Faults"),
        ),
        graph(
          "Function duration (p99)",
          perFunction((lambda, options) => lambda.metricDuration({ ...options, statistic: "p99" })),
        ),
        graph(
          "Dead letters",
          Object.entries(queues).map(([label, { deadLetters }]) =>
            deadLetters.metricApproximateNumberOfMessagesVisible({ ...MINUTELY, label }),
          ),
        ),
      ],
    ],
  });
}
