import { Duration } from "aws-cdk-lib";
import { Metric, type MetricOptions } from "aws-cdk-lib/aws-cloudwatch";
import { METRIC_NAMESPACE, type MetricName } from "../../shared/protocol/metrics.ts";

/** The sweep reports once a minute. */
export const MINUTELY = { period: Duration.minutes(1) };

/** A metric that the functions emit. Dimensions in `options` come on top of the deployment's. */
export function deploymentMetric(deployment: string, metricName: MetricName, options: MetricOptions): Metric {
  const dimensionsMap = { Deployment: deployment, ...options.dimensionsMap };
  return new Metric({ namespace: METRIC_NAMESPACE, metricName, ...MINUTELY, ...options, dimensionsMap });
}
