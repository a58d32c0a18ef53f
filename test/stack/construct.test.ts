import { readFileSync } from "node:fs";
import { join } from "node:path";
import { CfnParameter, Duration, RemovalPolicy, Stack } from "aws-cdk-lib";
import { Table } from "aws-cdk-lib/aws-dynamodb";
import { AccountRootPrincipal, Role } from "aws-cdk-lib/aws-iam";
import { Key } from "aws-cdk-lib/aws-kms";
import { RetentionDays } from "aws-cdk-lib/aws-logs";
import { Topic } from "aws-cdk-lib/aws-sns";
import { beforeAll, describe, expect, test } from "vitest";
import { CONFIG_FILE } from "../../functions/environment.ts";
import { alarmSettings } from "../../infra/cdk/alarm-settings.ts";
import { Taskberth } from "../../infra/index.ts";
import { parseConfig } from "../../shared/protocol/config.ts";
import { FUNCTIONS, inboxPrefix, namespaceDigest } from "../../shared/protocol/names.ts";
import { TICK } from "../../shared/wiring.ts";
import { newService } from "../deploy/fleet.ts";
import { allows, arn, deployed, ENV, useStacks } from "../deploy/template.ts";

const { newStack } = useStacks();
const newRole = (stack, id) => new Role(stack, id, { assumedBy: new AccountRootPrincipal() });
const forAlarms = expect.objectContaining({ Effect: "Allow", Principal: { Service: "cloudwatch.amazonaws.com" } });

describe("a deployment with the defaults", () => {
  let template: ReturnType<typeof deployed>;
  beforeAll(() => {
    const stack = newStack();
    new Taskberth(stack, "Tasks");
    template = deployed(stack);
  });

  test.each(FUNCTIONS)("%s runs on Node 24 and arm64, may loop through SQS, and reserves no concurrency", (id) => {
    const lambda = template.lambda(`taskberth-${id}`);
    expect(lambda).toMatchObject({ Runtime: "nodejs24.x", Architectures: ["arm64"], RecursiveLoop: "Allow" });
    expect(lambda.ReservedConcurrentExecutions).toBeUndefined();
    // In the JSON log format, Lambda would filter lines by a level that embedded metrics do not have.
    expect(lambda.LoggingConfig.LogFormat).toBeUndefined();
  });

  test.each([
    ["intake", "intake"],
    ["redrive", "dispatch"],
    ["timers", "expiry"],
  ])("the %s queue feeds %s at once, record by record, and outlasts its failures", (id, consumer) => {
    const queueNamed = (name) => template.all("SQS::Queue").find(({ QueueName }) => QueueName === name);
    const [queue, deadLetters] = [queueNamed(`taskberth-${id}`), queueNamed(`taskberth-${id}-dead`)];
    const lambda = template.lambda(`taskberth-${consumer}`);
    const mapping = template
      .all("Lambda::EventSourceMapping")
      .find(({ EventSourceArn }) => EventSourceArn === arn("sqs", queue.QueueName));

    expect(mapping).toMatchObject({
      FunctionName: lambda.FunctionName,
      BatchSize: 10,
      ScalingConfig: { MaximumConcurrency: 50 },
      FunctionResponseTypes: ["ReportBatchItemFailures"],
    });
    expect(mapping.MaximumBatchingWindowInSeconds).toBeUndefined();
    expect(queue.VisibilityTimeout).toBeGreaterThanOrEqual(6 * lambda.Timeout);
    expect(queue.RedrivePolicy.maxReceiveCount).toBeGreaterThanOrEqual(5);
    expect(queue.RedrivePolicy.deadLetterTargetArn).toBe(arn("sqs", deadLetters.QueueName));
    for (const each of [queue, deadLetters]) expect(each.MessageRetentionPeriod).toBe(14 * 24 * 3600);
    for (const action of ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]) {
      expect(allows(template.policyOf(lambda.Role), action, mapping.EventSourceArn)).toBe(true);
    }
  });

  test("Scheduler may tick expiry and cron every minute, and retries no tick", () => {
    const schedules = template.all("Scheduler::Schedule");
    const targets = ["expiry", "cron"].map((id) => arn("lambda", `function:taskberth-${id}`));
    expect(schedules.map(({ Target }) => Target.Arn)).toEqual(targets);
    for (const { ScheduleExpression, Target } of schedules) {
      expect(ScheduleExpression).toBe("rate(1 minute)");
      expect(JSON.parse(Target.Input)).toEqual(TICK);
      expect(Target.RetryPolicy.MaximumRetryAttempts).toBe(0);
      expect(allows(template.policyOf(Target.RoleArn), "lambda:InvokeFunction", Target.Arn)).toBe(true);
    }
  });

  test("the table is on demand and recoverable, expires items, and has no stream", () => {
    const [table] = template.all("DynamoDB::Table");
    expect(table).toMatchObject({
      BillingMode: "PAY_PER_REQUEST",
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true },
      TimeToLiveSpecification: { AttributeName: "ttl", Enabled: true },
      GlobalSecondaryIndexes: ["due", "list"].map((IndexName) => ({
        IndexName,
        Projection: { ProjectionType: "KEYS_ONLY" },
      })),
    });
    expect(table.WarmThroughput).toBeUndefined();
    expect(table.StreamSpecification).toBeUndefined();
  });

  test("only the table, the bucket and the logs are retained, and none has a name that could collide", () => {
    const retained = template.resources.filter(({ DeletionPolicy }) => DeletionPolicy?.startsWith("Retain"));
    expect(retained.map(({ Type }) => Type)).toEqual([
      "AWS::DynamoDB::Table",
      "AWS::S3::Bucket",
      "AWS::S3::BucketPolicy",
      "AWS::Logs::LogGroup",
    ]);
    expect(retained.flatMap((each) => each.TableName ?? each.BucketName ?? each.LogGroupName ?? [])).toEqual([]);
  });

  test("the inboxes are deleted only once census, which would make new ones, is gone", () => {
    const teardown = template.resources.find(({ Type }) => Type === "Custom::TaskberthInboxes");
    expect(template.lambda("taskberth-census").DependsOn).toContain(teardown.id);
  });

  test("alarms and the paging rule may publish to the topic", () => {
    const [topic] = template.all("SNS::Topic");
    expect(topic.KmsMasterKeyId).toBeUndefined();
    expect(template.statements(template.all("SNS::TopicPolicy")[0].PolicyDocument)).toContainEqual(forAlarms);
    for (const { AlarmActions } of template.all("CloudWatch::Alarm")) expect(AlarmActions).toEqual([topic.id]);
    const [target] = template.all("Events::Rule")[0].Targets;
    expect(allows(template.policyOf(target.RoleArn), "sns:Publish", topic.id)).toBe(true);
  });

  test("every alarm says what missing data means, and which command to run", () => {
    for (const { TreatMissingData, AlarmDescription } of template.all("CloudWatch::Alarm")) {
      expect(["notBreaching", "breaching", "ignore"]).toContain(TreatMissingData);
      expect(AlarmDescription).toMatch(/`npx taskberth [^`]+`/);
      expect(AlarmDescription.length).toBeLessThan(1024 - 512);
    }
  });

  test("the alarms watch at most 25 metrics, which is $2.50 a month", () => {
    const watched = template.all("CloudWatch::Alarm").flatMap((alarm) => alarm.Metrics ?? [{ MetricStat: alarm }]);
    expect(watched.filter(({ MetricStat }) => MetricStat).length).toBeLessThanOrEqual(25);
  });
});

describe("two deployments with every option, in someone else's stack", () => {
  const longest = `media-${"x".repeat(26)}`;
  const queues = Array.from({ length: 500 }, (_, index) => ({ name: `queue-${index}`, metrics: index >= 50 }));
  const input = JSON.parse('{"__proto__":{"nul":"\\u0000","lone":"\\ud800"}}');
  const config = {
    queues,
    schedules: [
      { name: "nightly", cron: "30 2 * * *", timeZone: "Europe/Riga", queue: "queue-0", activity: "a", input },
    ],
  };
  let template: ReturnType<typeof deployed>;
  let callers: ReturnType<typeof deployed>;
  let keyArn: string;

  beforeAll(() => {
    const stack = newStack();
    const large = new Taskberth(stack, "Large", {
      deployment: longest,
      config,
      encryptionKey: new Key(stack, "Key"),
      alarmEmail: "oncall@example.com",
      backlogAlarmAfter: Duration.hours(2),
      alarms: { failedTasks: false, unserved: true, deadLetters: { threshold: 7 }, sweepStopped: { threshold: 10 } },
      eventSourceConcurrency: { intake: 2, timers: 1000 },
      warmThroughput: { writeUnitsPerSecond: 10_000 },
      logLevel: "DEBUG",
      logRetention: RetentionDays.ONE_WEEK,
      removalPolicy: RemovalPolicy.DESTROY,
    });
    for (const { name } of queues) large.metricDemand(name);
    large.grantWork(newRole(stack, "Worker"));
    large.grantSubmit(newRole(stack, "Producer"));
    const alarmTopic = Topic.fromTopicArn(stack, "Pager", arn("sns", "pager"));
    const small = new Taskberth(stack, "Small", {
      deployment: "media",
      alarmTopic,
      dashboard: false,
      eventSourceConcurrency: 3,
      alarms: { backlogAge: { threshold: 90 } },
    });
    const elsewhere = new Stack(stack.node.root, "Callers", { env: ENV });
    small.grantWork(newRole(elsewhere, "Worker"));
    large.grantOperate(newRole(elsewhere, "Operator"));
    small.grantOperate(newRole(elsewhere, "SmallOperator"));
    template = deployed(stack);
    callers = deployed(elsewhere);
    keyArn = arn("kms", `key/${template.all("KMS::Key")[0].id}`);
  });
  const ofLarge = (type) => template.all(type).filter(({ id }) => id.startsWith("Large"));
  const alarm = (name) => template.all("CloudWatch::Alarm").find(({ AlarmName }) => AlarmName === name);

  test("share no name, and each name fits AWS's limit", () => {
    for (const [type, property, limit] of [
      ["Lambda::Function", "FunctionName", 64],
      ["SQS::Queue", "QueueName", 80],
      ["Events::EventBus", "Name", 256],
      ["CloudWatch::Alarm", "AlarmName", 255],
    ] as const) {
      const names = template.all(type).flatMap((resource) => resource[property] ?? []);
      expect(names.length).toBeGreaterThan(1);
      expect(new Set(names).size).toBe(names.length);
      expect(Math.max(...names.map((name) => name.length))).toBeLessThanOrEqual(limit);
    }
  });

  test("500 queues add no resource, and reach each function as they were understood", () => {
    const resourcesWith = (props) => {
      const stack = newStack();
      new Taskberth(stack, "Tasks", props);
      return deployed(stack).resources.length;
    };
    expect(resourcesWith({ config })).toBe(resourcesWith({ config: { queues: queues.slice(0, 1) } }));
    for (const id of FUNCTIONS) {
      const lambda = template.lambda(`${longest}-${id}`);
      expect(JSON.stringify(lambda.Environment.Variables).length).toBeLessThan(4096);
      const file = readFileSync(join(template.assetOf(lambda), CONFIG_FILE), "utf8");
      expect(JSON.parse(file)).toEqual(parseConfig(config));
    }
  });

  test("metricDemand turns the metric on for the queues that do not have it already", () => {
    const listed = (deployment) =>
      JSON.parse(template.lambda(`${deployment}-expiry`).Environment.Variables.TASKBERTH_DEMAND_QUEUES);
    const expected = queues.slice(0, 50).map(({ name }) => ["default", name]);
    expect(listed(longest).sort()).toEqual(expected.sort());
    expect(listed("media")).toEqual([]);
  });

  test("the key encrypts everything that holds data", () => {
    const keys = [
      ...ofLarge("DynamoDB::Table").map((table) => table.SSESpecification.KMSMasterKeyId),
      ...[...ofLarge("SQS::Queue"), ...ofLarge("SNS::Topic")].map((each) => each.KmsMasterKeyId),
      ...ofLarge("Events::EventBus").map((bus) => bus.KmsKeyIdentifier),
      ...ofLarge("Logs::LogGroup").map((group) => group.KmsKeyId),
      template.lambda(`${longest}-census`).Environment.Variables.TASKBERTH_INBOX_KEY,
    ];
    expect(keys).toEqual(Array(11).fill(keyArn));
  });

  test("whoever reads or writes that data may use the key", () => {
    const writers = FUNCTIONS.map((id) => template.lambda(`${longest}-${id}`).Role);
    for (const role of [...writers, "Producer", "LargePagingRole"]) {
      for (const action of ["kms:Decrypt", "kms:GenerateDataKey"]) {
        expect(allows(template.policyOf(role), action, keyArn), `${role} ${action}`).toBe(true);
      }
    }
    expect(template.policyOf("Worker")).toContainEqual({
      Effect: "Allow",
      Action: ["kms:Decrypt"],
      Resource: [keyArn],
      Condition: { StringEquals: { "kms:ViaService": ["sqs.us-east-1.amazonaws.com"] } },
    });
    const services = template.statements(template.all("KMS::Key")[0].KeyPolicy).map((each) => each.Principal.Service);
    expect(services).toEqual(
      expect.arrayContaining(["cloudwatch.amazonaws.com", "events.amazonaws.com", "logs.us-east-1.amazonaws.com"]),
    );
  });

  test("no role has a wildcard action or a managed policy", () => {
    const actions = template.policyOf("").flatMap(({ Action }) => Action);
    expect(actions).toContain("kms:Decrypt");
    expect(actions.filter((action) => action.includes("*"))).toEqual([]);
    expect(template.all("IAM::Role").flatMap(({ ManagedPolicyArns }) => ManagedPolicyArns ?? [])).toEqual([]);
  });

  test("a grant in another stack reaches its own deployment's inboxes alone", () => {
    const policy = callers.policyOf("Worker");
    expect(allows(policy, "sqs:ReceiveMessage", arn("sqs", "media_inbox_abc"))).toBe(true);
    for (const queue of [`${longest}_inbox_abc`, "media-intake", "media-timers"]) {
      expect(allows(policy, "sqs:ReceiveMessage", arn("sqs", queue))).toBe(false);
    }
  });

  test("an operator in another stack may read the alarm topic, and imports nothing for it", () => {
    const topicsOf = (role) =>
      callers.policyOf(role).flatMap(({ Action, Resource }) => (Action[0].startsWith("sns:") ? Resource : []));
    expect(topicsOf("Operator")).toEqual([arn("sns", "*")]);
    expect(topicsOf("SmallOperator")).toEqual([arn("sns", "pager")]);
    // Only a customer's key has no name to go by.
    const statements = ["Worker", "Operator", "SmallOperator"].flatMap((role) => callers.policyOf(role));
    const others = statements.filter(({ Action }) => !Action[0].startsWith("kms:"));
    expect(JSON.stringify(others)).not.toMatch(/ImportValue|GetStackOutput/);
  });

  test("EventBridge may describe the key without an encryption context", () => {
    expect(template.all("KMS::Key")[0].KeyPolicy.Statement).toContainEqual({
      Effect: "Allow",
      Principal: { Service: "events.amazonaws.com" },
      Action: "kms:DescribeKey",
      Resource: "*",
    });
  });

  test("each event source has its cap, and the indexes are as warm as the table", () => {
    const caps = template.all("Lambda::EventSourceMapping").map((each) => each.ScalingConfig.MaximumConcurrency);
    expect(caps).toEqual([2, 50, 1000, 3, 3, 3]);
    const [table] = ofLarge("DynamoDB::Table");
    const warmth = [table, ...table.GlobalSecondaryIndexes].map(({ WarmThroughput }) => WarmThroughput);
    expect(warmth).toEqual(Array(3).fill({ WriteUnitsPerSecond: 10_000 }));
  });

  test("an alarm can be left out, or given a threshold", () => {
    expect(alarm(`${longest}-failed-tasks`)).toBeUndefined();
    expect(ofLarge("CloudWatch::Alarm")).toHaveLength(9);
    expect(alarm(`${longest}-unserved`).Threshold).toBe(1);
    expect(alarm(`${longest}-dead-letters`).Threshold).toBe(7);
    expect(alarm(`${longest}-sweep-stopped`)).toMatchObject({ Threshold: 1, EvaluationPeriods: 10 });
    expect(alarm("media-backlog-age")).toMatchObject({
      Threshold: 90,
      AlarmDescription: expect.stringContaining("1 minute 30 seconds"),
    });
  });

  test("the other options take effect", () => {
    expect(template.all("SNS::Subscription")).toMatchObject([{ Protocol: "email", Endpoint: "oncall@example.com" }]);
    expect(ofLarge("Logs::LogGroup")).toMatchObject([{ RetentionInDays: 7, DeletionPolicy: "Delete" }]);
    expect(ofLarge("DynamoDB::Table")).toMatchObject([{ DeletionPolicy: "Delete" }]);
    expect(template.lambda(`${longest}-submit`).Environment.Variables.TASKBERTH_LOG_LEVEL).toBe("DEBUG");
    expect(alarm(`${longest}-backlog-age`).Threshold).toBe(7200);
    expect(alarm("media-unserved").AlarmActions).toEqual([arn("sns", "pager")]);
    expect(alarm("media-unserved").AlarmDescription).toContain("`npx taskberth why --deployment media`");
    expect(template.all("SNS::Topic")).toHaveLength(1);
    expect(template.all("CloudWatch::Dashboard")).toHaveLength(1);
  });
});

test("with every alarm off, the dashboard has no empty list of them", () => {
  const stack = newStack();
  new Taskberth(stack, "Tasks", {
    alarms: Object.fromEntries(Object.keys(alarmSettings.shape).map((key) => [key, false])),
  });
  const template = deployed(stack);
  expect(template.all("CloudWatch::Alarm")).toEqual([]);
  const { widgets } = JSON.parse(template.all("CloudWatch::Dashboard")[0].DashboardBody);
  expect(new Set(widgets.map(({ type }) => type))).toEqual(new Set(["metric"]));
});

describe("the table", () => {
  const tableOf = (props, change = (_taskberth: Taskberth) => {}) => {
    const stack = newStack();
    change(new Taskberth(stack, "Tasks", props));
    return deployed(stack).all("DynamoDB::Table")[0];
  };

  test("is protected from deletion wherever it is retained", () => {
    const destroy = ({ table }: Taskberth) => table.applyRemovalPolicy(RemovalPolicy.DESTROY);
    expect([tableOf({}), tableOf({ removalPolicy: RemovalPolicy.DESTROY }), tableOf({}, destroy)]).toMatchObject([
      { DeletionPolicy: "Retain", DeletionProtectionEnabled: true },
      { DeletionPolicy: "Delete", DeletionProtectionEnabled: false },
      { DeletionPolicy: "Delete", DeletionProtectionEnabled: false },
    ]);
  });

  test("can be adopted, with its indexes and its own key", () => {
    const stack = newStack();
    const encryptionKey = Key.fromKeyArn(stack, "Key", arn("kms", "key/old"));
    const table = Table.fromTableAttributes(stack, "Restored", { tableName: "restored", encryptionKey });
    new Taskberth(stack, "Tasks", { table });
    const template = deployed(stack);
    const { Environment, Role } = template.lambda("taskberth-submit");
    expect(template.all("DynamoDB::Table")).toEqual([]);
    expect(Environment.Variables.TASKBERTH_TABLE).toBe("restored");
    expect(allows(template.policyOf(Role), "dynamodb:Query", arn("dynamodb", "table/restored/index/due"))).toBe(true);
    expect(allows(template.policyOf(Role), "kms:Decrypt", encryptionKey.keyArn)).toBe(true);
  });
});

describe("namespaces", () => {
  const names = (count: number) => Array.from({ length: count }, (_, index) => `team-${index}`);
  const templateWith = (props, change = (_taskberth: Taskberth) => {}) => {
    const stack = newStack();
    change(new Taskberth(stack, "Tasks", props));
    return deployed(stack);
  };
  const declaredIn = (template) =>
    template
      .all("Lambda::Alias")
      .filter(({ FunctionName }) => FunctionName === "taskberth-census")
      .map(({ Description }) => /"(.*)"/.exec(Description)[1]);

  test("are declared by the configuration or else the prop, and by a grant", () => {
    const config = { queues: [{ name: "q", namespace: "ml" }] };
    const grant = (taskberth: Taskberth) => taskberth.grantRead(newRole(taskberth, "Reader"), { namespace: "web" });
    expect(declaredIn(templateWith({ config }, grant))).toEqual(["ml", "web"]);
    expect(declaredIn(templateWith({ config, namespaces: ["data", "web"] }, grant))).toEqual(["data", "web"]);
  });

  test("fit a stack up to the number that the manual gives", () => {
    expect(templateWith({ namespaces: names(85) }).all("Lambda::Alias")).toHaveLength(2 + 5 * 85);
    expect(() => templateWith({ namespaces: names(86) })).toThrow(/greater than allowed maximum of 500/);
  });

  test("of a large configuration do not fill the stack, and a warning says so", () => {
    const stack = newStack();
    const queues = names(200).map((namespace) => ({ name: "q", namespace }));
    const taskberth = new Taskberth(stack, "Tasks", { config: { queues } });
    expect(declaredIn(deployed(stack))).toEqual(names(50));
    expect(JSON.stringify(taskberth.node.metadata)).toContain("only the first 50");
  });

  test("can hold a fleet, which starts after its alias is made", () => {
    const fleet = { queue: "q", namespace: "ml", namespaceOnly: true, slotsPerWorker: 1, maxWorkers: 2 };
    const template = templateWith({}, (taskberth) => taskberth.scaleFleet(newService(Stack.of(taskberth)), fleet));
    const alias = template.all("Lambda::Alias").find(({ FunctionName }) => FunctionName === "taskberth-census");
    const mayInvoke = (name: string) =>
      allows(template.policyOf("RenderersTask"), "lambda:InvokeFunction", arn("lambda", `function:${name}`));
    expect([mayInvoke("taskberth-census"), mayInvoke(`taskberth-census:${alias.Name}`)]).toEqual([false, true]);
    expect(template.all("ECS::Service")[0].DependsOn).toContain(alias.id);
  });

  test("leave room in the longest name of an inbox", () => {
    expect(inboxPrefix("d".repeat(32), namespaceDigest("ml")) + "w".repeat(32)).toMatch(/^[\w-]{80}$/);
  });

  test("of an encrypted deployment in another app come with the use of its key", () => {
    const stack = newStack();
    const encryptionKey = Key.fromKeyArn(stack, "Key", arn("kms", "key/shared"));
    const imported = Taskberth.fromDeploymentName(stack, "Tasks", "media", { encryptionKey });
    imported.grantWork(newRole(stack, "Worker"), { namespace: "ml" });
    expect(allows(deployed(stack).policyOf("Worker"), "kms:Decrypt", encryptionKey.keyArn)).toBe(true);
  });
});

describe("a mistake is named at synthesis", () => {
  test.each([
    [{ deployment: "my_tasks" }, /deployment must be 1 to 32 letters.*"my_tasks"/],
    [{ kmsKey: {} }, /kmsKey is not a known key.*encryptionKey/],
    [{ alarmEmail: "oncall" }, /alarmEmail must be an e-mail address/],
    [{ backlogAlarmAfter: "1h" }, /backlogAlarmAfter must be a CDK Duration/],
    [{ alarms: { failedTask: false } }, /alarms\.failedTask is not a known key.*"failedTasks"/],
    [{ alarms: { failedTasks: 5 } }, /alarms\.failedTasks must be true, false, or an object such as/],
    [{ alarms: { failedTasks: { threshold: 0 } } }, /alarms\.failedTasks\.threshold must be a whole number from 1/],
    [{ alarms: { sweepStopped: { threshold: 2 } } }, /threshold must be a whole number from 3 to 1440/],
    [{ alarms: { backlogAge: { threshold: 60 } }, backlogAlarmAfter: Duration.hours(1) }, /same threshold; give one/],
    [{ eventSourceConcurrency: 1 }, /eventSourceConcurrency.* must be a whole number from 2 to 1000/],
    [{ eventSourceConcurrency: { timer: 5 } }, /eventSourceConcurrency\.timer is not a known key.*"timers"/],
    [{ warmThroughput: { writeUnitsPerSecond: 1000 } }, /writeUnitsPerSecond must be a whole number of at least 4000/],
    [{ bucket: "retained" }, /bucket must be a CDK bucket/],
    [{ table: "restored" }, /table must be a CDK table/],
    [{ table: { tableArn: "arn" }, warmThroughput: { writeUnitsPerSecond: 5000 } }, /cannot be set on an adopted/],
    [{ namespaces: ["ml", ""] }, /namespaces\[1\] must be text/],
    [{ warmThroughput: {} }, /warmThroughput must give readUnitsPerSecond/],
    [{ config: { queues: [{ name: "a", polcy: "strict" }] } }, /queues\[0\]\.polcy.*nearest is "policy"/],
  ])("in the props %j", (props, message) => {
    expect(() => new Taskberth(newStack(), "Tasks", props)).toThrow(message);
  });

  test("a CDK token in the configuration", () => {
    const stack = newStack();
    const config = { queues: [{ name: `render-${new CfnParameter(stack, "Stage").valueAsString}` }] };
    expect(() => new Taskberth(stack, "Tasks", { config })).toThrow(/queues\[0\]\.name is a CDK token/);
  });

  test("a grant that would be wider than was meant", () => {
    const stack = newStack();
    const imported = Taskberth.fromDeploymentName(stack, "Tasks", "media");
    const role = newRole(stack, "Role");
    const grant = (options) => () => imported.grantWork(role, options);
    expect(grant({ namespaces: ["ml"] })).toThrow(/namespaces is not a known key.*"namespace"/);
    expect(grant({ namespace: "" })).toThrow(/namespace must be text/);
    expect(grant("ml")).toThrow(/must be an object/);
    expect(grant({ namespace: new CfnParameter(stack, "Team").valueAsString })).toThrow(/namespace is a CDK token/);
  });

  test("two deployments of one name", () => {
    const stack = newStack();
    new Taskberth(stack, "First");
    expect(() => new Taskberth(stack, "Second")).toThrow(/Consumer\/First is already the deployment "taskberth"/);
  });

  test("more demand metrics than the environment can name", () => {
    const taskberth = new Taskberth(newStack(), "Tasks");
    expect(() => taskberth.metricDemand("")).toThrow(/queue must be text/);
    expect(() => {
      for (let index = 0; index < 200; index++) taskberth.metricDemand(`queue-${index}`);
    }).toThrow(/"metrics": true/);
  });
});
