import { CfnOutput, Stack } from "aws-cdk-lib";
import { Table } from "aws-cdk-lib/aws-dynamodb";
import { ManagedPolicy } from "aws-cdk-lib/aws-iam";
import { Bucket } from "aws-cdk-lib/aws-s3";
import type { Construct } from "constructs";
import { Taskberth, type TaskberthProps } from "./index.ts";

interface StackProps extends TaskberthProps {
  /** The name of a table to adopt. */
  tableName?: string;
  /** The name of a bucket to adopt. */
  bucketName?: string;
}

/** A deployment in a stack of its own, with a managed policy for each kind of caller to attach. */
export class TaskberthStack extends Stack {
  constructor(scope: Construct, id: string, { tableName, bucketName, ...props }: StackProps) {
    super(scope, id, { description: "Taskberth, a serverless task dispatcher" });
    const table = tableName === undefined ? props.table : Table.fromTableName(this, "AdoptedTable", tableName);
    const bucket = bucketName === undefined ? props.bucket : Bucket.fromBucketName(this, "AdoptedBucket", bucketName);
    const taskberth = new Taskberth(this, "Taskberth", { ...props, table, bucket });
    const output = (name: string, value: string) => new CfnOutput(this, name, { value });
    const policyFor = (caller: string) => {
      const policy = new ManagedPolicy(this, caller, { description: `${caller} of Taskberth ${taskberth.deployment}` });
      output(`${caller}PolicyArn`, policy.managedPolicyArn);
      return policy;
    };
    taskberth.grantSubmit(policyFor("Producer"));
    taskberth.grantWork(policyFor("Worker"));
    taskberth.grantOperate(policyFor("Operator"));
    taskberth.grantRead(policyFor("Reader"));

    output("Deployment", taskberth.deployment);
    output("IntakeQueueUrl", taskberth.intakeQueue.queueUrl);
    output("BusName", taskberth.bus.eventBusName);
    output("AlarmTopicArn", taskberth.alarmTopic.topicArn);
    output("TableName", taskberth.table.tableName);
    output("BucketName", taskberth.bucket.bucketName);
    output("LogGroupName", taskberth.logGroup.logGroupName);
  }
}
