import { DescribeContinuousBackupsCommand, DescribeTimeToLiveCommand } from "@aws-sdk/client-dynamodb";
import { together } from "../parallel.ts";
import type { Platform } from "../platform.ts";
import type { TableDescription } from "../protocol/queues.ts";
import { TABLE_LAYOUT } from "./layout.ts";

export async function describeTable({ dynamodb, resources }: Platform): Promise<TableDescription> {
  const TableName = resources.tableName;
  const [{ TimeToLiveDescription: expiry }, { ContinuousBackupsDescription: backups }] = await together(
    dynamodb.send(new DescribeTimeToLiveCommand({ TableName })),
    dynamodb.send(new DescribeContinuousBackupsCommand({ TableName })),
  );
  // DynamoDB takes up to an hour to turn it on.
  const isOn = expiry?.TimeToLiveStatus === "ENABLED" || expiry?.TimeToLiveStatus === "ENABLING";
  return {
    name: TableName,
    timeToLive: isOn && expiry.AttributeName === TABLE_LAYOUT.timeToLive,
    pointInTimeRecovery: backups?.PointInTimeRecoveryDescription?.PointInTimeRecoveryStatus === "ENABLED",
  };
}
