import { randomBytes } from "node:crypto";
import { resolveTarget } from "../../sdk/connection/target.ts";
import { startConsole } from "../console/server.ts";
import { dashboardUrl } from "../console/target.ts";
import { CONSOLE_PORT } from "../grammar/developing.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { styled } from "../output/text.ts";

export async function serve(cli: Invocation, { port }: { port?: number }): Promise<void> {
  const client = await cli.client();
  // Missing credentials are better told here than on an empty page.
  const { deployment } = await client.status();
  // The commands on the page are pasted into other shells, which may lack this one's environment.
  const { endpoint } = resolveTarget(cli.target);
  const onAws = endpoint === undefined;
  const page = await startConsole(client, {
    target: onAws ? { ...cli.target, deployment } : { ...cli.target, endpoint },
    dashboard: onAws ? await dashboardUrl(deployment, cli.target.region) : undefined,
    port: port ?? CONSOLE_PORT,
    orAnyPort: port === undefined,
    token: randomBytes(24).toString("hex"),
  });
  const interrupted = cli.io.interrupted();
  cli.terminal.answer({ console: page.url }, [[`The console of ${deployment} is at `, styled("cyan", page.url)]]);
  await interrupted;
  await page.stop();
}
