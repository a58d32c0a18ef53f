import { ArnFormat, Stack, Token, Validations } from "aws-cdk-lib";
import type { ITable } from "aws-cdk-lib/aws-dynamodb";
import type { IEventBus } from "aws-cdk-lib/aws-events";
import { Grant, type IGrantable } from "aws-cdk-lib/aws-iam";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type { IBucket } from "aws-cdk-lib/aws-s3";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import { Construct } from "constructs";
import type { QueueId } from "../../shared/platform.ts";
import { aliasOf, type Reach, type Role } from "../../shared/protocol/grants.ts";
import {
  type FunctionId,
  functionName,
  inboxPrefix,
  namespaceDigest,
  replyPrefix,
} from "../../shared/protocol/names.ts";
import { busName, pagingRuleName } from "../../shared/protocol/paging.ts";
import { TABLE_LAYOUT } from "../../shared/table/layout.ts";
import { WIRING } from "../../shared/wiring.ts";
import { queueName } from "./queues.ts";

type Target =
  | "table"
  | "indexes"
  | "bucket"
  | "objects"
  | "bus"
  | "pagingRule"
  | "alarmTopic"
  | "topics"
  | "inboxes"
  | "replies"
  | "queueList"
  | `${QueueId}Queue`
  | `${FunctionId}Function`;

/** Actions on one part of a deployment. */
export type Permission = readonly [Target, ...actions: string[]];

const invoke = (id: FunctionId): Permission => [`${id}Function`, "lambda:InvokeFunction"];

/** Whoever changes a task may go on to match, deliver, set a timer, announce, or remove a payload. */
const DISPATCHING: Permission[] = [
  [
    "table",
    "dynamodb:GetItem",
    "dynamodb:BatchGetItem",
    "dynamodb:Query",
    "dynamodb:PutItem",
    "dynamodb:UpdateItem",
    "dynamodb:DeleteItem",
    "dynamodb:BatchWriteItem",
  ],
  ["indexes", "dynamodb:Query"],
  ["redriveQueue", "sqs:SendMessage"],
  ["timersQueue", "sqs:SendMessage"],
  ["inboxes", "sqs:SendMessage"],
  ["replies", "sqs:SendMessage"],
  ["bus", "events:PutEvents"],
  ["objects", "s3:DeleteObject"],
];

/** A signed URL has the permissions of its signer. Without `ListBucket`, S3 answers a missing key with a denial. */
const SIGNING: Permission[] = [
  ["objects", "s3:PutObject", "s3:GetObject"],
  ["bucket", "s3:ListBucket"],
];

export const TEARDOWN_PERMISSIONS: Permission[] = [
  ["queueList", "sqs:ListQueues"],
  ["inboxes", "sqs:DeleteQueue"],
  ["replies", "sqs:DeleteQueue"],
];

const BEYOND_DISPATCHING: Partial<Record<FunctionId, Permission[]>> = {
  submit: [["replies", "sqs:CreateQueue"], ...SIGNING],
  census: [["inboxes", "sqs:CreateQueue", "sqs:DeleteQueue"], ...SIGNING],
  admin: [["table", "dynamodb:DescribeTimeToLive", "dynamodb:DescribeContinuousBackups"]],
  intake: [["intakeQueue", "sqs:SendMessage"]],
  dispatch: [invoke("census")],
  expiry: [...TEARDOWN_PERMISSIONS, invoke("census")],
};

export function functionPermissions(id: FunctionId): Permission[] {
  const { consumes } = WIRING[id];
  const polling: Permission[] = consumes
    ? [
        [
          `${consumes}Queue`,
          "sqs:ReceiveMessage",
          "sqs:DeleteMessage",
          "sqs:GetQueueAttributes",
          "sqs:ChangeMessageVisibility",
        ],
      ]
    : [];
  return [...DISPATCHING, ...polling, ...(BEYOND_DISPATCHING[id] ?? [])];
}

const PERMISSIONS_OF_CALLERS = {
  producer: { always: [invoke("submit")], ifWhole: [["intakeQueue", "sqs:GetQueueUrl", "sqs:SendMessage"]] },
  worker: { always: [invoke("census"), ["inboxes", "sqs:ReceiveMessage", "sqs:DeleteMessage"]], ifWhole: [] },
  operator: {
    // Describing, cancelling and retrying a task are served by `submit`.
    always: [invoke("admin"), invoke("submit")],
    // `doctor` reads the way that a page takes.
    ifWhole: [
      ["pagingRule", "events:DescribeRule", "events:ListTargetsByRule"],
      ["alarmTopic", "sns:GetTopicAttributes"],
    ],
  },
} satisfies Record<Role, Record<"always" | "ifWhole", Permission[]>>;

const HEARING: Permission = ["replies", "sqs:ReceiveMessage", "sqs:DeleteMessage"];

/** What all namespaces share, and no function guards, comes only with a grant that is not narrowed. A reader polls. */
export function callerPermissions(role: Role, reach: Reach): Permission[] {
  const { always, ifWhole } = PERMISSIONS_OF_CALLERS[role];
  const hearsNews = role !== "worker" && !reach.readsOnly;
  return [...always, ...(hearsNews ? [HEARING] : []), ...(aliasOf(reach) === undefined ? ifWhole : [])];
}

const WILDCARDS: Partial<Record<Target, string>> = {
  replies: "Reply queues are created at run time, under this prefix alone.",
  inboxes: "Inboxes are created at run time, under this prefix alone.",
  objects: "Objects are named at run time, and the bucket holds nothing else.",
  topics: "The alarm topic has no fixed name, and a grant in another stack must not depend on the topic's stack.",
  queueList: "sqs:ListQueues cannot be narrowed to some queues.",
};

/** What an action needs of a customer's key, and the service through which it needs it. */
function keyUse(action: string): { via: string; actions: string[] }[] {
  const via = action.slice(0, action.indexOf(":"));
  const reads = via === "dynamodb" || ["sqs:ReceiveMessage", "s3:GetObject"].includes(action);
  if (reads) return [{ via, actions: ["kms:Decrypt"] }];
  const writes = ["sqs:SendMessage", "events:PutEvents", "s3:PutObject"].includes(action);
  return writes ? [{ via, actions: ["kms:Decrypt", "kms:GenerateDataKey"] }] : [];
}

/** A deployment that another app defines is known by its name alone, which is enough for a caller's permissions. */
export interface Parts {
  deployment: string;
  table?: ITable;
  bucket?: IBucket;
  alarmTopic?: ITopic;
  bus?: IEventBus;
  key?: IKey;
}

/** Turns permissions into IAM statements. CDK's own grants are wider, and some have wildcard actions. */
export class Access {
  readonly #scope: Construct;
  readonly #parts: Parts;

  constructor(scope: Construct, parts: Parts) {
    this.#scope = scope;
    this.#parts = parts;
  }

  grant(grantee: IGrantable, permissions: Permission[], reach: Reach = {}): Grant {
    const grants = permissions.map(([wanted, ...actions]) => {
      const target = wanted === "alarmTopic" && this.#cannotNameTopic(grantee) ? "topics" : wanted;
      const resourceArns = this.#arns(target, reach);
      const reason = WILDCARDS[target];
      if (reason) acknowledgeWildcard(grantee, resourceArns.join(), reason);
      return Grant.addToPrincipal({ grantee, actions, resourceArns });
    });
    return [...grants, ...this.#grantKey(grantee, permissions)].reduce((all, grant) => all.combine(grant));
  }

  #cannotNameTopic(grantee: IGrantable): boolean {
    const { alarmTopic } = this.#parts;
    if (!alarmTopic) return true;
    const scope = constructOf(grantee);
    return Token.isUnresolved(alarmTopic.topicArn) && scope !== undefined && Stack.of(scope) !== alarmTopic.stack;
  }

  #grantKey(grantee: IGrantable, permissions: Permission[]): Grant[] {
    const { key: ownKey, table, bucket } = this.#parts;
    const { region } = Stack.of(this.#scope);
    // An adopted table or bucket keeps the key that it has.
    const keptKeys: Record<string, IKey | undefined> = { dynamodb: table?.encryptionKey, s3: bucket?.encryptionKey };
    const keyFor = (via: string) => keptKeys[via] ?? ownKey;
    const allUses = permissions.flatMap(([, ...actions]) => actions.flatMap(keyUse));
    const keys = new Set(allUses.flatMap(({ via }) => keyFor(via) ?? []));
    return [...keys].map((key) => {
      const uses = allUses.filter(({ via }) => keyFor(via) === key);
      const services = new Set(uses.map(({ via }) => `${via}.${region}.amazonaws.com`));
      return Grant.addToPrincipal({
        grantee,
        actions: [...new Set(uses.flatMap(({ actions }) => actions))],
        resourceArns: [key.keyArn],
        conditions: { StringEquals: { "kms:ViaService": [...services] } },
      });
    });
  }

  /** Parts with fixed names are not referred to, so that a grant in another stack needs no export. */
  #arns(target: Target, reach: Reach): string[] {
    const { deployment, table, bucket, bus, alarmTopic } = this.#parts;
    const stack = Stack.of(this.#scope);
    const queue = (resource: string) => [stack.formatArn({ service: "sqs", resource })];
    switch (target) {
      case "table":
        return [own(table).tableArn];
      case "indexes":
        return Object.keys(TABLE_LAYOUT.indexes).map((index) => `${own(table).tableArn}/index/${index}`);
      case "bucket":
        return [own(bucket).bucketArn];
      case "objects":
        return [own(bucket).arnForObjects("*")];
      case "bus":
        return [own(bus).eventBusArn];
      case "pagingRule":
        return [
          stack.formatArn({ service: "events", resource: `rule/${busName(deployment)}/${pagingRuleName(deployment)}` }),
        ];
      case "alarmTopic":
        return [own(alarmTopic).topicArn];
      case "topics":
        return [stack.formatArn({ service: "sns", resource: "*" })];
      case "inboxes":
        return queue(`${inboxPrefix(deployment, reach.namespace && namespaceDigest(reach.namespace))}*`);
      case "replies":
        return queue(`${replyPrefix(deployment, reach.namespace && namespaceDigest(reach.namespace))}*`);
      case "queueList":
        return queue("*");
    }
    if (target.endsWith("Queue")) return queue(queueName(deployment, target.replace(/Queue$/, "") as QueueId));
    const resourceName = functionName(deployment, target.replace(/Function$/, "") as FunctionId, aliasOf(reach));
    const arnFormat = ArnFormat.COLON_RESOURCE_NAME;
    return [stack.formatArn({ service: "lambda", resource: "function", resourceName, arnFormat })];
  }
}

function own<Part>(part: Part | undefined): Part {
  if (part === undefined)
    throw new Error("Only a deployment's own stack can grant its table, its bucket, its bus or its topic.");
  return part;
}

const constructOf = (grantee: IGrantable) => [grantee.grantPrincipal, grantee as unknown].find(Construct.isConstruct);

type Reference = { Ref?: string; "Fn::GetAtt"?: string[] };

/** Answers cdk-nag for one resource, in the spelling that it reports, so that any other wildcard is still found. */
export function acknowledgeWildcard(grantee: IGrantable, arn: string, reason: string): void {
  const scope = constructOf(grantee);
  if (!scope) return;
  const resolved = Stack.of(scope).resolve(arn);
  const parts: (string | Reference)[] = resolved["Fn::Join"]?.[1] ?? [resolved];
  const nameOf = (reference: Reference) => reference.Ref ?? reference["Fn::GetAtt"]?.join(".");
  const spelled = parts.map((part) => (typeof part === "string" ? part : `<${nameOf(part)}>`)).join("");
  try {
    Validations.of(scope).acknowledge({ id: `AwsSolutions-IAM5[Resource::${spelled}]`, reason });
  } catch (error) {
    // Older releases of CDK refuse an id with an ARN in it, and cdk-nag then reports the finding.
    if ((error as Error).name !== "InvalidValidationId") throw error;
  }
}
