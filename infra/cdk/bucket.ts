import type { RemovalPolicy } from "aws-cdk-lib";
import { BlockPublicAccess, Bucket, BucketEncryption } from "aws-cdk-lib/aws-s3";
import type { Construct } from "constructs";
import type { TaskberthProps } from "./props.ts";

/** CloudFormation names the bucket, so that a retained one is never in the way of the next deployment. */
export function createBucket(
  scope: Construct,
  removalPolicy: RemovalPolicy,
  { encryptionKey }: TaskberthProps,
): Bucket {
  return new Bucket(scope, "Bucket", {
    blockPublicAccess: BlockPublicAccess.BLOCK_ALL,
    enforceSSL: true,
    removalPolicy,
    ...(encryptionKey ? { encryptionKey, bucketKeyEnabled: true } : { encryption: BucketEncryption.S3_MANAGED }),
  });
}
