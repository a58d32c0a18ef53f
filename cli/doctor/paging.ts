// Reads the way of a page, from the bus through its rule to the alarm topic. It sends none, so it wakes nobody.
import { DescribeRuleCommand, EventBridgeClient, ListTargetsByRuleCommand } from "@aws-sdk/client-eventbridge";
import { GetTopicAttributesCommand, SNSClient } from "@aws-sdk/client-sns";
import type { CallOptions, Connection } from "../../sdk/connection/connection.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { busName, pagingRuleName } from "../../shared/protocol/paging.ts";

export interface Examined {
  connection: Connection;
  once: CallOptions;
}

/** What a check found, where that is neither plainly well nor a failure. */
export interface Caveat {
  status: "skipped" | "warning";
  detail: string;
}

const needing = (permission: string, resource: string) => ({ permission, resource, grant: "grantOperate()" });
const accountOf = (arn = "") => arn.split(":")[4];
const isNamed = (error: unknown, name: string) => error instanceof Error && error.name === name;

function broken(message: string): never {
  throw new TaskberthError("UNAVAILABLE", message);
}

/** EventBridge accepts events for a bus that does not exist, so the functions would never notice one missing. */
async function readRule({ connection, once }: Examined) {
  const { deployment } = connection.target;
  const [Name, EventBusName] = [pagingRuleName(deployment), busName(deployment)];
  const rule = `the rule ${Name} on the bus ${EventBusName}`;
  const events = new EventBridgeClient(connection.clientSettings());
  const explainMissing = (error: unknown): never => {
    if (!isNamed(error, "ResourceNotFoundException")) throw error;
    return broken(`Nothing pages, since ${rule} does not exist, or the bus does not. Check the stack for drift.`);
  };
  try {
    const { State, Arn } = await connection.aws(needing("events:DescribeRule", rule), once, (abortSignal) =>
      events.send(new DescribeRuleCommand({ Name, EventBusName }), { abortSignal }).catch(explainMissing),
    );
    if (State === "DISABLED") broken(`Nothing pages, since ${rule} is disabled. Enable it in the EventBridge console.`);
    const { Targets } = await connection.aws(needing("events:ListTargetsByRule", rule), once, (abortSignal) =>
      events.send(new ListTargetsByRuleCommand({ Rule: Name, EventBusName }), { abortSignal }),
    );
    const topicArn = Targets?.find((target) => target.Arn?.split(":")[2] === "sns")?.Arn;
    if (!topicArn) return broken(`Nothing pages, since ${rule} targets no topic. Check the stack for drift.`);
    return { topicArn, account: accountOf(Arn) };
  } finally {
    events.destroy();
  }
}

async function readTopic({ connection, once }: Examined, TopicArn: string): Promise<Record<string, string>> {
  const attempted = needing("sns:GetTopicAttributes", `the topic ${TopicArn}`);
  const sns = new SNSClient(connection.clientSettings());
  const explain = (error: Error): never => {
    if (isNamed(error, "NotFoundException")) broken(`The topic ${TopicArn} does not exist, so no alarm is heard.`);
    // SNS has a name of its own for what other services call AccessDenied.
    if (isNamed(error, "AuthorizationErrorException")) error.name = "AccessDenied";
    throw error;
  };
  try {
    const { Attributes = {} } = await connection.aws(attempted, once, (abortSignal) =>
      sns.send(new GetTopicAttributesCommand({ TopicArn }), { abortSignal }).catch(explain),
    );
    return Attributes;
  } finally {
    sns.destroy();
  }
}

export async function checkBus(examined: Examined): Promise<string> {
  await readRule(examined);
  return busName(examined.connection.target.deployment);
}

export async function checkTopic(examined: Examined): Promise<string | Caveat> {
  const { topicArn, account } = await readRule(examined);
  if (accountOf(topicArn) !== account) return { status: "skipped", detail: `${topicArn} is in another account` };
  const { KmsMasterKeyId, SubscriptionsConfirmed, SubscriptionsPending } = await readTopic(examined, topicArn);
  if (KmsMasterKeyId?.endsWith("alias/aws/sns")) {
    broken(`Alarms cannot publish to ${topicArn}, which is encrypted with alias/aws/sns. Use a key of your own.`);
  }
  if (Number(SubscriptionsConfirmed) > 0) return `${SubscriptionsConfirmed} on ${topicArn}`;
  const detail =
    Number(SubscriptionsPending) > 0
      ? `no subscription to ${topicArn} is confirmed yet: follow the link that SNS sent`
      : `nobody subscribes to ${topicArn}: set alarmEmail, or add a subscription`;
  return { status: "warning", detail };
}
