// Two teams on one deployment, as docs/operating/teams.md shows them. One is granted in the deployment's stack, and one in its own.
import { App, Stack } from "aws-cdk-lib";
import { AccountRootPrincipal, Role } from "aws-cdk-lib/aws-iam";
import { Taskberth, type TaskberthGrants } from "../../infra/index.ts";

/** A role for each grant, named after the team and the grant. */
function grantAll(stack: Stack, taskberth: TaskberthGrants, namespace: string): void {
  const role = (name: string) =>
    new Role(stack, name, { roleName: `${namespace}-${name}`, assumedBy: new AccountRootPrincipal() });
  taskberth.grantSubmit(role("producer"), { namespace });
  taskberth.grantWork(role("worker"), { namespace });
  taskberth.grantOperate(role("operator"), { namespace });
  taskberth.grantRead(role("reader"), { namespace });
}

const app = new App();
const platform = new Stack(app, "platform");
const queues = ["ml", "web"].map((namespace) => ({ name: "render", namespace }));
grantAll(platform, new Taskberth(platform, "Tasks", { deployment: "media", config: { queues } }), "web");

const team = new Stack(app, "team");
const imported = Taskberth.fromDeploymentName(team, "Tasks", "media");
grantAll(team, imported, "ml");
const stray = new Role(team, "Stray", { roleName: "undeclared-producer", assumedBy: new AccountRootPrincipal() });
imported.grantSubmit(stray, { namespace: "undeclared" });
