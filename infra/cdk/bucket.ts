import { CfnDeletionPolicy, type CfnResource, CustomResource, Duration, Lazy, Stack, Validations } from "aws-cdk-lib";
import type { ITable } from "aws-cdk-lib/aws-dynamodb";
import { PolicyStatement } from "aws-cdk-lib/aws-iam";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type { IFunction } from "aws-cdk-lib/aws-lambda";
import { BlockPublicAccess, Bucket, BucketEncryption, type CfnBucketPolicy } from "aws-cdk-lib/aws-s3";
import type { Construct } from "constructs";

const resourceOf = (construct: Construct) => construct.node.defaultChild as CfnResource;

/** The leader's removal policy is read last, since an app can still change it. One that is set on the follower wins. */
function followRemovalPolicy(follower: Construct, leader: Construct): void {
  const policy = <Policy>(name: "deletionPolicy" | "updateReplacePolicy") =>
    Lazy.uncachedString({ produce: () => resourceOf(leader).cfnOptions[name] }) as Policy;
  resourceOf(follower).cfnOptions.deletionPolicy = policy("deletionPolicy");
  resourceOf(follower).cfnOptions.updateReplacePolicy = policy("updateReplacePolicy");
}

/**
 * Holds the payloads that are too large for a function. It has no versions, which would keep what was erased, and no
 * lifecycle rule, which would drop what a task still needs. CloudFormation names it, so that a retained one is never in
 * the way of the next deployment.
 */
export class PayloadBucket extends Bucket {
  /** @param ownTable The table whose fate it shares. An adopted table outlives the stack, so without this it is retained. */
  constructor(scope: Construct, ownTable: ITable | undefined, encryptionKey: IKey | undefined) {
    super(scope, "Bucket", {
      blockPublicAccess: BlockPublicAccess.BLOCK_ALL,
      enforceSSL: true,
      ...(encryptionKey ? { encryptionKey, bucketKeyEnabled: true } : { encryption: BucketEncryption.S3_MANAGED }),
    });
    if (ownTable) followRemovalPolicy(this, ownTable);
    // A retained bucket must go on refusing requests without TLS.
    followRemovalPolicy(this.#policy, this);
    Validations.of(this).acknowledge({
      id: "AwsSolutions-S1",
      reason: "Only the deployment's functions sign requests to it. Access logs would need a second bucket.",
    });
  }

  /**
   * Has `teardown` empty the bucket if it is destroyed, since CloudFormation deletes only an empty one. The resource is
   * there in any case, because its removal from a stack would be taken for the bucket's end.
   */
  emptyOnDestroy(teardown: IFunction): CustomResource {
    const isDestroyed = () =>
      Stack.of(this).resolve(resourceOf(this).cfnOptions.deletionPolicy) === CfnDeletionPolicy.DELETE;
    // The grant is in the bucket's policy, so that it still holds when an update takes the bucket out of the stack.
    const emptying = new PolicyStatement({
      principals: [teardown.grantPrincipal],
      actions: ["s3:ListBucket", "s3:DeleteObject"],
      resources: [this.bucketArn, this.arnForObjects("*")],
    });
    const { document } = this.#policy;
    const withEmptying = () => {
      const json = document.toJSON();
      return { ...json, Statement: [...json.Statement, emptying.toStatementJson()] };
    };
    const produce = () => (isDestroyed() ? withEmptying() : document);
    (resourceOf(this.#policy) as CfnBucketPolicy).policyDocument = Lazy.uncachedAny({ produce });

    const objects = new CustomResource(this, "Objects", {
      resourceType: "Custom::TaskberthObjects",
      serviceToken: teardown.functionArn,
      serviceTimeout: Duration.minutes(15),
      properties: {
        Bucket: this.bucketName,
        OnDelete: Lazy.uncachedString({ produce: () => (isDestroyed() ? "empty" : "keep") }),
      },
    });
    objects.node.addDependency(this.#policy);
    return objects;
  }

  get #policy() {
    if (!this.policy) throw new Error("A bucket that enforces TLS has a policy.");
    return this.policy;
  }
}
