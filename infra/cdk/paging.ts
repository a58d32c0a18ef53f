import { Stack } from "aws-cdk-lib";
import { EventBus, EventField, type IEventBus, Rule, RuleTargetInput } from "aws-cdk-lib/aws-events";
import { PolicyStatement, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import type { IKey } from "aws-cdk-lib/aws-kms";
import { type ITopic, Subscription, SubscriptionProtocol, Topic } from "aws-cdk-lib/aws-sns";
import type { Construct } from "constructs";
import { EVENT_SOURCE, type EventType } from "../../shared/protocol/events.ts";
import { busName, pagingRuleName } from "../../shared/protocol/paging.ts";
import type { TaskberthProps } from "./props.ts";

const PAGING_EVENTS: EventType[] = ["DispatchParked", "DispatchOverdue"];
const PUBLISHING_WITH_A_KEY = ["kms:Decrypt", "kms:GenerateDataKey"];

export function createBus(scope: Construct, deployment: string, key?: IKey): EventBus {
  // CDK allows this action only under an encryption context, which a DescribeKey request never has.
  key?.addToResourcePolicy(
    new PolicyStatement({
      principals: [new ServicePrincipal("events.amazonaws.com")],
      actions: ["kms:DescribeKey"],
      resources: ["*"],
    }),
  );
  return new EventBus(scope, "Bus", { eventBusName: busName(deployment), kmsKey: key });
}

export function createAlarmTopic(scope: Construct, deployment: string, props: TaskberthProps): ITopic {
  const { alarmTopic, alarmEmail, encryptionKey } = props;
  // Without a customer's key the topic is not encrypted: alarms cannot publish under SNS's own key.
  const topic =
    alarmTopic ??
    new Topic(scope, "Alarms", { displayName: `Taskberth ${deployment}`, enforceSSL: true, masterKey: encryptionKey });

  // A topic with any policy has lost its default one, which let alarms publish.
  const forAlarms = {
    principals: [new ServicePrincipal("cloudwatch.amazonaws.com")],
    conditions: { StringEquals: { "aws:SourceAccount": Stack.of(scope).account } },
  };
  topic.addToResourcePolicy(
    new PolicyStatement({ ...forAlarms, actions: ["sns:Publish"], resources: [topic.topicArn] }),
  );
  topic.masterKey?.addToResourcePolicy(
    new PolicyStatement({ ...forAlarms, actions: PUBLISHING_WITH_A_KEY, resources: ["*"] }),
  );

  if (alarmEmail) {
    new Subscription(scope, "AlarmEmail", { topic, protocol: SubscriptionProtocol.EMAIL, endpoint: alarmEmail });
  }
  return topic;
}

/** An alarm speaks only when its state changes. This rule speaks for each address that nobody serves. */
export function createPagingRule(scope: Construct, deployment: string, bus: IEventBus, topic: ITopic): void {
  // A role also reaches an imported topic, whose policy is out of the construct's hands.
  const role = new Role(scope, "PagingRole", { assumedBy: new ServicePrincipal("events.amazonaws.com") });
  role.addToPrincipalPolicy(new PolicyStatement({ actions: ["sns:Publish"], resources: [topic.topicArn] }));
  if (topic.masterKey) {
    role.addToPrincipalPolicy(
      new PolicyStatement({ actions: PUBLISHING_WITH_A_KEY, resources: [topic.masterKey.keyArn] }),
    );
  }
  const input = RuleTargetInput.fromText(
    `Taskberth deployment ${deployment}: ${EventField.fromPath("$.detail.summary")}`,
  );
  new Rule(scope, "Paging", {
    ruleName: pagingRuleName(deployment),
    description: "Taskberth: Tells the alarm topic of work that nobody serves",
    eventBus: bus,
    eventPattern: { source: [EVENT_SOURCE], detailType: PAGING_EVENTS, detail: { page: [true] } },
    targets: [{ bind: () => ({ arn: topic.topicArn, role, input }) }],
  });
}
