import { CfnDeletionPolicy, Lazy, type RemovalPolicy } from "aws-cdk-lib";
import {
  AttributeType,
  BillingMode,
  type CfnTable,
  ProjectionType,
  Table,
  TableEncryption,
} from "aws-cdk-lib/aws-dynamodb";
import type { Construct } from "constructs";
import { TABLE_LAYOUT } from "../../shared/table/layout.ts";
import type { TaskberthProps } from "./props.ts";

type Key = { name: string; type: "S" | "N" };

const TYPES = { S: AttributeType.STRING, N: AttributeType.NUMBER };

function keys({ partitionKey, sortKey }: { partitionKey: Key; sortKey: Key }) {
  return {
    partitionKey: { name: partitionKey.name, type: TYPES[partitionKey.type] },
    sortKey: { name: sortKey.name, type: TYPES[sortKey.type] },
  };
}

/** CloudFormation names the table, so that a retained one is never in the way of the next deployment. */
export function createTable(scope: Construct, removalPolicy: RemovalPolicy, props: TaskberthProps): Table {
  const { encryptionKey, warmThroughput } = props;
  const table = new Table(scope, "Table", {
    ...keys(TABLE_LAYOUT),
    timeToLiveAttribute: TABLE_LAYOUT.timeToLive,
    billingMode: BillingMode.PAY_PER_REQUEST,
    pointInTimeRecoverySpecification: { pointInTimeRecoveryEnabled: true },
    warmThroughput,
    removalPolicy,
    ...(encryptionKey && { encryption: TableEncryption.CUSTOMER_MANAGED, encryptionKey }),
  });
  // The policy is read last, since an app can still change it, with `applyRemovalPolicy` or `RemovalPolicies`.
  const resource = table.node.defaultChild as CfnTable;
  const isRetained = () => resource.cfnOptions.deletionPolicy !== CfnDeletionPolicy.DELETE;
  resource.deletionProtectionEnabled = Lazy.uncachedAny({ produce: isRetained });
  // An index that is throttled throttles the table, so each is as warm as the table is.
  for (const [indexName, index] of Object.entries(TABLE_LAYOUT.indexes)) {
    table.addGlobalSecondaryIndex({
      indexName,
      ...keys(index),
      projectionType: ProjectionType.KEYS_ONLY,
      warmThroughput,
    });
  }
  return table;
}
