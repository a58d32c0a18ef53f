import type { Stack } from "aws-cdk-lib";
import { Vpc } from "aws-cdk-lib/aws-ec2";
import {
  Cluster,
  ContainerImage,
  ContainerInsights,
  FargateService,
  FargateTaskDefinition,
  LogDriver,
} from "aws-cdk-lib/aws-ecs";

/** An ECS service as a user would define it, in a cluster of its own. */
export function newService(stack: Stack, id = "Renderers"): FargateService {
  const vpc = Vpc.fromVpcAttributes(stack, `${id}Vpc`, {
    vpcId: "vpc-0123456789abcdef0",
    availabilityZones: ["us-east-1a"],
    privateSubnetIds: ["subnet-0123456789abcdef0"],
    privateSubnetRouteTableIds: ["rtb-0123456789abcdef0"],
  });
  const taskDefinition = new FargateTaskDefinition(stack, `${id}Task`);
  taskDefinition.addContainer("worker", {
    image: ContainerImage.fromRegistry("example/renderer"),
    logging: LogDriver.awsLogs({ streamPrefix: "worker" }),
  });
  const cluster = new Cluster(stack, `${id}Cluster`, { vpc, containerInsightsV2: ContainerInsights.ENABLED });
  return new FargateService(stack, id, { cluster, taskDefinition, minHealthyPercent: 100 });
}
