import { TABLE_LAYOUT } from "../../../shared/table/layout.ts";
import type { Call, Reply } from "./call.ts";

/** What DynamoDB says of the table's TTL and backups. They are as the construct sets them. */
export class TableSettings {
  timeToLive = { TimeToLiveStatus: "ENABLED", AttributeName: TABLE_LAYOUT.timeToLive as string };
  recovery = { PointInTimeRecoveryStatus: "ENABLED" };

  /** Undefined for a call about anything else. */
  serve({ operation }: Call): Reply | undefined {
    const body = {
      DescribeTimeToLive: { TimeToLiveDescription: this.timeToLive },
      DescribeContinuousBackups: { ContinuousBackupsDescription: { PointInTimeRecoveryDescription: this.recovery } },
    }[operation];
    return body && { status: 200, body: JSON.stringify(body) };
  }
}
