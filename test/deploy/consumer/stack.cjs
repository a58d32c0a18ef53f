const { App, Stack, aws_iam: iam, aws_kms: kms } = require("aws-cdk-lib");
const { Taskberth } = require("taskberth/cdk");

const app = new App({ outdir: "cdk.out" });
const stack = new Stack(app, "Consumer");
const taskberth = new Taskberth(stack, "Tasks", {
  deployment: "media",
  config: { queues: [{ name: "render" }] },
  encryptionKey: new kms.Key(stack, "Key"),
});
taskberth.grantWork(
  new iam.Role(stack, "Renderer", { assumedBy: new iam.ServicePrincipal("ecs-tasks.amazonaws.com") }),
);
taskberth.metricDemand("render").createAlarm(stack, "Busy", { threshold: 100, evaluationPeriods: 1 });
app.synth();
