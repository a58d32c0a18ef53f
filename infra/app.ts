import { existsSync } from "node:fs";
import { App, RemovalPolicy } from "aws-cdk-lib";
import { readConfigFile } from "../shared/files/config-file.ts";
import { DEFAULT_CONFIG_FILE } from "../shared/files/names.ts";
import { TaskberthError } from "../shared/protocol/errors.ts";
import { oneOf } from "../shared/protocol/fields.ts";
import { DEFAULT_DEPLOYMENT, deploymentName } from "../shared/protocol/names.ts";
import { validate } from "../shared/protocol/validate.ts";
import { TaskberthStack } from "./stack.ts";

/** The app behind cdk.json. Its settings are CDK context, as in `cdk deploy -c deployment=media`. */
function defineStack(app: App): void {
  const setting = (name: string): string | undefined => app.node.tryGetContext(name);
  const wanted = setting("deployment") ?? (process.env.TASKBERTH_DEPLOYMENT || DEFAULT_DEPLOYMENT);
  const deployment = validate(deploymentName, wanted, "deployment");
  const configFile = setting("config") ?? (existsSync(DEFAULT_CONFIG_FILE) ? DEFAULT_CONFIG_FILE : undefined);
  const removal = validate(oneOf(["retain", "destroy"]), setting("removalPolicy") ?? "retain", "removalPolicy");
  new TaskberthStack(app, deployment, {
    deployment,
    config: configFile === undefined ? undefined : readConfigFile(configFile),
    alarmEmail: setting("alarmEmail"),
    tableName: setting("table"),
    bucketName: setting("bucket"),
    removalPolicy: removal === "destroy" ? RemovalPolicy.DESTROY : RemovalPolicy.RETAIN,
  });
}

try {
  defineStack(new App());
} catch (error) {
  if (!(error instanceof TaskberthError)) throw error;
  console.error(error.message);
  process.exit(2);
}
