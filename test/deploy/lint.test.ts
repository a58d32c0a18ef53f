import { readFileSync } from "node:fs";
import { RemovalPolicy, Stack } from "aws-cdk-lib";
import { PolicyStatement, Role } from "aws-cdk-lib/aws-iam";
import { Key } from "aws-cdk-lib/aws-kms";
import { AwsSolutionsChecks } from "cdk-nag";
import { describe, expect, test } from "vitest";
import { Taskberth } from "../../infra/index.ts";
import { TaskberthStack } from "../../infra/stack.ts";
import { newService } from "./fleet.ts";
import { PYTHON, ROOT, run } from "./programs.ts";
import { ENV, useStacks } from "./template.ts";

const { newApp } = useStacks();

/** Each with its reason. */
const CFN_LINT_IGNORES = {
  W3005: "CDK adds a DependsOn for a function's role, which a reference already implies",
};

const RECOMMENDED_FLAGS = JSON.parse(
  readFileSync(`${ROOT}node_modules/aws-cdk-lib/recommended-feature-flags.json`, "utf8"),
);

const STACKS = {
  "the app's stack": (app) => new TaskberthStack(app, "taskberth", {}),
  "a stack that is to be destroyed": (app) =>
    new TaskberthStack(app, "trial", { removalPolicy: RemovalPolicy.DESTROY }),
  "a stack that adopts": (app) => new TaskberthStack(app, "taskberth", { tableName: "kept", bucketName: "kept" }),
  "a consumer's stack, with a key and the feature flags of `cdk init`": (app) => {
    for (const [flag, value] of Object.entries(RECOMMENDED_FLAGS)) app.node.setContext(flag, value);
    const stack = new Stack(app, "Consumer", { env: ENV });
    const encryptionKey = new Key(stack, "Key", { enableKeyRotation: true });
    new Taskberth(stack, "Tasks", { encryptionKey, alarmEmail: "oncall@example.com" }).metricDemand("render");
    return stack;
  },
};

function nagFindings(app): string[] {
  const { violations } = new AwsSolutionsChecks(app).validateScope(app);
  return violations.map(({ ruleName, violatingResources }) => `${ruleName} ${violatingResources[0].constructPath}`);
}

async function lintFindings(define): Promise<string> {
  const app = newApp({ "@aws-cdk/core:validateAgainstDefaultRules": true });
  const { artifactId } = define(app);
  const { templateFullPath } = app.synth().getStackArtifact(artifactId);
  // conda's launcher of cfn-lint does not start.
  const cfnLint = "import sys; from cfnlint.runner import main; sys.exit(main())";
  const args = ["--template", templateFullPath, "--ignore-checks", ...Object.keys(CFN_LINT_IGNORES)];
  return (await run(PYTHON, ["-c", cfnLint, ...args])).trim();
}

describe.each(Object.entries(STACKS))("%s", (_, define) => {
  test("passes CDK's own validation and cfn-lint", async () => {
    expect(await lintFindings(define)).toBe("");
  });

  test("passes cdk-nag", () => {
    const app = newApp();
    define(app);
    expect(nagFindings(app)).toEqual([]);
  });
});

describe("a stack that scales a fleet", () => {
  const define = (app) => {
    const stack = new Stack(app, "Consumer", { env: ENV });
    new Taskberth(stack, "Tasks").scaleFleet(newService(stack), { queue: "render", slotsPerWorker: 4, maxWorkers: 45 });
    return stack;
  };

  test("passes CDK's own validation and cfn-lint", async () => {
    expect(await lintFindings(define)).toBe("");
  });

  // That rule covers a whole task definition, so an answer from the construct would hide the user's own variables.
  test("leaves one finding of cdk-nag to its owner: the container has an environment variable", () => {
    const app = newApp();
    define(app);
    app.synth();
    expect(nagFindings(app)).toEqual(["AwsSolutions-ECS2 Consumer/RenderersTask/Resource"]);
  });
});

test("what is acknowledged hides no other wildcard from cdk-nag", () => {
  const app = newApp();
  const role = new TaskberthStack(app, "taskberth", {}).node.findAll().find((each) => each instanceof Role);
  role.addToPrincipalPolicy(new PolicyStatement({ actions: ["sqs:SendMessage"], resources: ["*"] }));
  expect(nagFindings(app)).toEqual([expect.stringContaining("AwsSolutions-IAM5[Resource::*]")]);
});
