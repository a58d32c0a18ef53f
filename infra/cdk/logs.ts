import { ArnFormat, type RemovalPolicy, Stack } from "aws-cdk-lib";
import { PolicyStatement, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import { LogGroup, RetentionDays } from "aws-cdk-lib/aws-logs";
import type { Construct } from "constructs";
import type { TaskberthProps } from "./props.ts";

/** One group for every function, so that one query follows a task. Like the table, it has no fixed name. */
export function createLogGroup(scope: Construct, removalPolicy: RemovalPolicy, props: TaskberthProps): LogGroup {
  const { encryptionKey, logRetention = RetentionDays.ONE_MONTH } = props;
  const stack = Stack.of(scope);
  // Naming the group here would make it and the key depend on each other.
  const anyGroup = stack.formatArn({
    service: "logs",
    resource: "log-group",
    resourceName: "*",
    arnFormat: ArnFormat.COLON_RESOURCE_NAME,
  });
  encryptionKey?.addToResourcePolicy(
    new PolicyStatement({
      principals: [new ServicePrincipal(`logs.${stack.region}.${stack.urlSuffix}`)],
      actions: [
        "kms:Encrypt",
        "kms:Decrypt",
        "kms:ReEncryptFrom",
        "kms:ReEncryptTo",
        "kms:GenerateDataKey",
        "kms:GenerateDataKeyWithoutPlaintext",
        "kms:DescribeKey",
      ],
      resources: ["*"],
      conditions: { ArnLike: { "kms:EncryptionContext:aws:logs:arn": anyGroup } },
    }),
  );
  return new LogGroup(scope, "Logs", { retention: logRetention, removalPolicy, encryptionKey });
}
