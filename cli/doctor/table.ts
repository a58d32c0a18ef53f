import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { Examined } from "./paging.ts";

/** DynamoDB turns both settings off in a restored table, and the construct cannot set them on one that it adopts. */
export async function checkTable({ connection, once }: Examined): Promise<string> {
  const { name, timeToLive, pointInTimeRecovery } = await connection.operator("table.describe", {}, once);
  const problems: string[] = [];
  if (!timeToLive) {
    problems.push(
      `The table ${name} has no TTL on the attribute "ttl", so it grows without end. Run: aws dynamodb ` +
        `update-time-to-live --table-name ${name} --time-to-live-specification Enabled=true,AttributeName=ttl`,
    );
  }
  if (!pointInTimeRecovery) {
    problems.push(
      `The table ${name} has no point-in-time recovery. Run: aws dynamodb update-continuous-backups ` +
        `--table-name ${name} --point-in-time-recovery-specification PointInTimeRecoveryEnabled=true`,
    );
  }
  if (problems.length > 0) throw new TaskberthError("INVALID_STATE", problems.join("\n"));
  return name;
}
