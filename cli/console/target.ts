import { LambdaClient } from "@aws-sdk/client-lambda";
import { DEFAULT_NAMESPACE } from "../../shared/protocol/operation.ts";
import type { TargetFlags } from "../grammar/invocation.ts";

/** The flags that reach `namespace`. The default one is left unnamed, unless the console was started in another. */
export function targetIn(namespace: string, target: TargetFlags): TargetFlags {
  const implied = namespace === DEFAULT_NAMESPACE && target.namespace === undefined;
  return { ...target, namespace: implied ? undefined : namespace };
}

/** Where the construct's CloudWatch dashboard is. Without `region`, it is the one that the AWS settings give. */
export async function dashboardUrl(deployment: string, region?: string): Promise<string> {
  const resolved = await new LambdaClient({ region }).config.region();
  return `https://${consoleHost(resolved)}/cloudwatch/home?region=${resolved}#dashboards:name=${deployment}-${resolved}`;
}

function consoleHost(region: string): string {
  if (region.startsWith("cn-")) return "console.amazonaws.cn";
  return region.startsWith("us-gov-") ? "console.amazonaws-us-gov.com" : "console.aws.amazon.com";
}
