import { readFileSync } from "node:fs";
import { join } from "node:path";
import { RemovalPolicies, RemovalPolicy, Stack } from "aws-cdk-lib";
import { Table } from "aws-cdk-lib/aws-dynamodb";
import { Key } from "aws-cdk-lib/aws-kms";
import { Bucket } from "aws-cdk-lib/aws-s3";
import { beforeAll, describe, expect, test } from "vitest";
import { Taskberth } from "../../infra/index.ts";
import { FUNCTIONS } from "../../shared/protocol/names.ts";
import { allows, arn, deployed, useStacks } from "../deploy/template.ts";

const { newStack } = useStacks();
const { DESTROY, RETAIN } = RemovalPolicy;

type Template = ReturnType<typeof deployed>;

function templateOf(propsIn = (_stack: Stack) => ({}), change = (_taskberth: Taskberth) => {}): Template {
  const stack = newStack();
  change(new Taskberth(stack, "Tasks", propsIn(stack)));
  return deployed(stack);
}

const policyOf = (template: Template, id: string) => template.policyOf(template.lambda(`taskberth-${id}`).Role);
const objectsResource = (template: Template) => template.resources.find(({ Type }) => /TaskberthObjects/.test(Type));
const usesKeyThroughS3 = (template: Template, id: string, key: string) =>
  policyOf(template, id).some(
    ({ Action, Resource, Condition }) =>
      ["kms:Decrypt", "kms:GenerateDataKey"].every((action) => Action.includes(action)) &&
      Resource.includes(key) &&
      Condition.StringEquals["kms:ViaService"].includes("s3.us-east-1.amazonaws.com"),
  );

describe("a new bucket", () => {
  let template: Template;
  beforeAll(() => {
    template = templateOf((stack) => ({ encryptionKey: new Key(stack, "Key") }));
  });

  test("is private, needs TLS, and has neither versions nor lifecycle rules", () => {
    const [bucket] = template.all("S3::Bucket");
    expect(Object.values(bucket.PublicAccessBlockConfiguration)).toEqual([true, true, true, true]);
    expect([bucket.VersioningConfiguration, bucket.LifecycleConfiguration]).toEqual([undefined, undefined]);
    expect(template.all("S3::BucketPolicy")[0].PolicyDocument.Statement).toMatchObject([
      { Effect: "Deny", Action: "s3:*", Condition: { Bool: { "aws:SecureTransport": "false" } } },
    ]);
  });

  test("is encrypted with the deployment's key, which only the signers may use through S3", () => {
    const key = arn("kms", `key/${template.all("KMS::Key")[0].id}`);
    expect(template.all("S3::Bucket")[0].BucketEncryption.ServerSideEncryptionConfiguration).toEqual([
      { BucketKeyEnabled: true, ServerSideEncryptionByDefault: { SSEAlgorithm: "aws:kms", KMSMasterKeyID: key } },
    ]);
    expect(FUNCTIONS.filter((id) => usesKeyThroughS3(template, id, key))).toEqual(["submit", "census"]);
  });

  test("is emptied only after the signers' roles are gone, and before its policy is", () => {
    const objects = objectsResource(template);
    const waiting = template.all("IAM::Role").filter(({ DependsOn }) => DependsOn?.includes(objects.id));
    expect(waiting.map(({ id }) => id)).toEqual(["submit", "census"].map((id) => expect.stringContaining(id)));
    expect(objects.DependsOn).toContain(template.all("S3::BucketPolicy")[0].id);
  });

  test.each(FUNCTIONS)("has a client that %s loads on first use, with only the commands that it needs", (id) => {
    const read = (file: string) =>
      readFileSync(join(template.assetOf(template.lambda(`taskberth-${id}`)), file), "utf8");
    const loadedAtStart = new Set(["index.mjs"]);
    for (const file of loadedAtStart) {
      for (const [, imported] of read(file).matchAll(/(?:from|import)"\.\/([^"]+)"/g)) loadedAtStart.add(imported);
    }
    expect(loadedAtStart.size).toBeGreaterThan(1);
    expect([...loadedAtStart].filter((file) => read(file).includes("AmazonS3"))).toEqual([]);
    const lazy = read(/import\("\.\/(s3-[^"]+)"\)/.exec(read("index.mjs"))[1]);
    expect(lazy).toContain("AmazonS3");
    const commands = [...lazy.matchAll(/var (\w+)Command=/g)].map(([, name]) => name);
    // The client itself refers to the first.
    expect(commands.sort()).toEqual(["CreateSession", "DeleteObject", "GetObject", "PutObject"]);
  });
});

describe("when the stack is destroyed, the bucket", () => {
  const toDestroy = () => ({ removalPolicy: DESTROY });
  const adopting = (stack) => ({ ...toDestroy(), table: Table.fromTableName(stack, "Table", "kept") });

  function fateIn(template: Template) {
    const [[bucket], [policy]] = [template.all("S3::Bucket"), template.all("S3::BucketPolicy")];
    const teardown = template.all("IAM::Role").find(({ id }) => id.includes("teardown"));
    const granted = template.statements(policy.PolicyDocument).filter(({ Principal }) => Principal.AWS === teardown.id);
    const bucketArn = `arn:aws:s3:::${bucket.id}`;
    return {
      policies: [bucket.DeletionPolicy, bucket.UpdateReplacePolicy, policy.DeletionPolicy],
      onDelete: objectsResource(template).OnDelete,
      mayEmpty: allows(granted, "s3:ListBucket", bucketArn) && allows(granted, "s3:DeleteObject", `${bucketArn}/a/b`),
    };
  }

  test.each([
    ["by default", undefined, undefined],
    ["with a table that is retained later", toDestroy, ({ table }) => table.applyRemovalPolicy(RETAIN)],
    ["if it alone is retained later", toDestroy, ({ bucket }) => bucket.applyRemovalPolicy(RETAIN)],
    ["beside an adopted table", adopting, undefined],
  ])("stays %s", (_, props, change) => {
    const fate = { policies: Array(3).fill("Retain"), onDelete: "keep", mayEmpty: false };
    expect(fateIn(templateOf(props, change))).toEqual(fate);
  });

  test.each([
    ["by the prop", toDestroy, undefined],
    ["with a table whose policy is changed later", undefined, ({ table }) => table.applyRemovalPolicy(DESTROY)],
    ["by a policy for the whole stack", undefined, (taskberth) => RemovalPolicies.of(Stack.of(taskberth)).destroy()],
  ])("is emptied and deleted %s", (_, props, change) => {
    const fate = { policies: Array(3).fill("Delete"), onDelete: "empty", mayEmpty: true };
    expect(fateIn(templateOf(props, change))).toEqual(fate);
  });
});

test("an adopted bucket is used with its own key, and is never emptied", () => {
  const key = arn("kms", "key/old");
  const template = templateOf(
    (stack) => {
      const encryptionKey = Key.fromKeyArn(stack, "Key", key);
      const bucket = Bucket.fromBucketAttributes(stack, "Kept", { bucketName: "kept", encryptionKey });
      return { bucket, removalPolicy: DESTROY };
    },
    ({ bucket }) => expect(bucket.bucketName).toBe("kept"),
  );
  expect([template.all("S3::Bucket"), objectsResource(template)]).toEqual([[], undefined]);
  expect(template.lambda("taskberth-submit").Environment.Variables.TASKBERTH_BUCKET).toBe("kept");
  expect(allows(policyOf(template, "census"), "s3:PutObject", "arn:aws:s3:::kept/a/b")).toBe(true);
  expect(usesKeyThroughS3(template, "census", key)).toBe(true);
});
