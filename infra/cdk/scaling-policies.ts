import { Duration } from "aws-cdk-lib";
import {
  AdjustmentType,
  MetricAggregationType,
  type ScalableTarget,
  StepScalingAction,
} from "aws-cdk-lib/aws-applicationautoscaling";
import { Alarm, ComparisonOperator, MathExpression, type Metric, TreatMissingData } from "aws-cdk-lib/aws-cloudwatch";
import { ApplicationScalingAction } from "aws-cdk-lib/aws-cloudwatch-actions";
import { batches } from "../../shared/protocol/batches.ts";

/** The quotas of Application Auto Scaling. */
const STEPS_PER_POLICY = 20;
const POLICIES_PER_TARGET = 50;

interface Sizes {
  slotsPerWorker: number;
  minWorkers: number;
  maxWorkers: number;
}

/**
 * Gives the target one step of exact capacity for each size that the fleet can have. A policy holds only 20 steps, so
 * the sizes are split into bands, each with a policy and an alarm. Exactly one of the alarms is firing at any time, and
 * CloudWatch invokes its policy once a minute.
 *
 * Target tracking would need the count of running tasks, which only Container Insights reports. It also leaves zero by
 * one task at a time.
 */
export function createScalingPolicies(target: ScalableTarget, demand: Metric, sizes: Sizes): void {
  const { slotsPerWorker, minWorkers, maxWorkers } = sizes;
  // A fleet with more sizes than the quotas have steps grows by several workers a step.
  const workersPerStep = Math.ceil(maxWorkers / (STEPS_PER_POLICY * POLICIES_PER_TARGET - 1));
  const lastStep = Math.ceil(maxWorkers / workersPerStep);
  const steps = Array.from({ length: lastStep + 1 }, (_, step) => step);
  const stepNow = `CEIL(demand / ${slotsPerWorker * workersPerStep})`;

  let previous: StepScalingAction | undefined;
  for (const band of batches(steps, STEPS_PER_POLICY)) {
    const [first] = band;
    const last = first + band.length - 1;
    const policy = new StepScalingAction(target, `From${first}Policy`, {
      scalingTarget: target,
      adjustmentType: AdjustmentType.EXACT_CAPACITY,
      metricAggregationType: MetricAggregationType.MAXIMUM,
      // Setting the same size twice does no harm, and the metric's period already delays a scale-in.
      cooldown: Duration.seconds(0),
    });
    // Application Auto Scaling refuses changes to one target that come at the same time.
    if (previous) policy.node.addDependency(previous);
    previous = policy;
    for (const step of band) {
      policy.addAdjustment({
        adjustment: Math.max(minWorkers, Math.min(maxWorkers, step * workersPerStep)),
        lowerBound: step - first,
        upperBound: step < last ? step - first + 1 : undefined,
      });
    }

    const alarm = new Alarm(target, `From${first}Alarm`, {
      alarmDescription: "Sets the size of a Taskberth fleet. It is normal for this alarm to be firing.",
      metric: new MathExpression({
        // Above its band, an alarm reads -1 and leaves the fleet to the next one.
        expression: last === lastStep ? stepNow : `IF(${stepNow} <= ${last}, ${stepNow}, -1)`,
        usingMetrics: { demand },
        period: demand.period,
      }),
      // Bounds are relative to the threshold, so this puts each whole number in the middle of its step.
      threshold: first - 0.5,
      comparisonOperator: ComparisonOperator.GREATER_THAN_THRESHOLD,
      evaluationPeriods: 1,
      // Where the sweep has stopped, no policy runs and the fleet keeps its size.
      treatMissingData: TreatMissingData.NOT_BREACHING,
    });
    alarm.addAlarmAction(new ApplicationScalingAction(policy));
  }
}
