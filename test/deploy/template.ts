import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { App, Stack } from "aws-cdk-lib";
import { afterAll, beforeAll, vi } from "vitest";
import { bundleFunctions } from "../../scripts/bundle.ts";

export const ENV = { account: "123456789012", region: "us-east-1" };

export const arn = (service: string, resource: string) => `arn:aws:${service}:${ENV.region}:${ENV.account}:${resource}`;

/** Builds the bundles for the calling file, and gives a maker of stacks whose output is removed after it. */
export function useStacks() {
  const folder = mkdtempSync(join(tmpdir(), "taskberth-synth-"));
  beforeAll(bundleFunctions);
  afterAll(() => rmSync(folder, { recursive: true, force: true }));
  const newApp = (context = {}) => new App({ outdir: mkdtempSync(join(folder, "app-")), context });
  return { newApp, newStack: () => new Stack(newApp(), "Consumer", { env: ENV }) };
}

const ARNS = {
  "AWS::CloudWatch::Alarm": (name) => arn("cloudwatch", `alarm:${name}`),
  "AWS::DynamoDB::Table": (name) => arn("dynamodb", `table/${name}`),
  "AWS::Events::EventBus": (name) => arn("events", `event-bus/${name}`),
  "AWS::KMS::Key": (name) => arn("kms", `key/${name}`),
  "AWS::Lambda::Function": (name) => arn("lambda", `function:${name}`),
  "AWS::Logs::LogGroup": (name) => arn("logs", `log-group:${name}:*`),
  "AWS::S3::Bucket": (name) => `arn:aws:s3:::${name}`,
  "AWS::SQS::Queue": (name) => arn("sqs", name),
  "AWS::IAM::Role": (name) => name,
};
const PSEUDO_PARAMETERS = {
  "AWS::Partition": "aws",
  "AWS::Region": ENV.region,
  "AWS::AccountId": ENV.account,
  "AWS::URLSuffix": "amazonaws.com",
};

export interface Statement {
  Effect: string;
  Action: string[];
  Resource: string[];
  Principal?: { Service?: string };
  Condition?: object;
}

/** What a stack synthesizes to. */
export function deployed(stack: Stack) {
  // CDK's own validation takes seconds. It runs with the linters, in the deployment tests.
  vi.stubEnv("CDK_VALIDATION", "false");
  const assembly = App.of(stack).synth();
  return {
    ...resolved(assembly.getStackArtifact(stack.artifactId).template),
    /** Where a function's code is staged. */
    assetOf: (lambda) => join(assembly.directory, `asset.${lambda.Code.S3Key.replace(".zip", "")}`),
  };
}

/** A template with its references resolved. What CloudFormation would name is named by its logical id. */
export function resolved({ Resources }) {
  const nameOf = (id) => {
    const { QueueName, FunctionName, Name } = Resources[id].Properties ?? {};
    return QueueName ?? FunctionName ?? Name ?? id;
  };
  const resolve = (value) => {
    if (typeof value !== "object" || value === null) return value;
    if (Array.isArray(value)) return value.map(resolve);
    if (value.Ref) return PSEUDO_PARAMETERS[value.Ref] ?? nameOf(value.Ref);
    const [id, attribute] = value["Fn::GetAtt"] ?? [];
    if (id) return attribute === "Arn" ? ARNS[Resources[id].Type](nameOf(id)) : nameOf(id);
    if (value["Fn::Join"]) return resolve(value["Fn::Join"][1]).join(value["Fn::Join"][0]);
    return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, resolve(part)]));
  };
  const resources = Object.entries(resolve(Resources)).map(([id, { Properties, ...attributes }]) => ({
    id,
    ...attributes,
    ...Properties,
  }));
  const all = (type: string) => resources.filter(({ Type }) => Type === `AWS::${type}`);
  const statements = (document): Statement[] =>
    document.Statement.map((each) => ({ ...each, Action: [each.Action].flat(), Resource: [each.Resource].flat() }));

  return {
    resources,
    all,
    statements,
    lambda: (name: string) => all("Lambda::Function").find(({ FunctionName }) => FunctionName === name),
    /** All that a role may do, by the start of its logical id. */
    policyOf: (role: string) =>
      all("IAM::Policy")
        .filter(({ Roles }) => Roles.some((id) => id.startsWith(role)))
        .flatMap(({ PolicyDocument }) => statements(PolicyDocument)),
  };
}

/** Whether an IAM pattern, in which `*` stands for any text, covers `value`. */
export function covers(pattern: string, value: string): boolean {
  const literals = pattern.split("*").map((literal) => literal.replace(/[^\w]/g, "\\$&"));
  return new RegExp(`^${literals.join(".*")}$`).test(value);
}

export function allows(policy: Statement[], action: string, resource: string): boolean {
  return policy.some(
    ({ Effect, Action, Resource }) =>
      Effect === "Allow" && Action.includes(action) && Resource.some((pattern) => covers(pattern, resource)),
  );
}
