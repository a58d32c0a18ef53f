import { startConsole } from "../console/server.ts";
import { CONSOLE_PORT } from "../grammar/developing.ts";
import type { Invocation } from "../invocation.ts";
import { styled } from "../output/text.ts";

export async function serve(cli: Invocation, { port }: { port?: number }): Promise<void> {
  const client = await cli.client();
  // Missing credentials are better told here than on an empty page.
  const { deployment } = await client.status();
  const page = await startConsole(client, {
    target: cli.target,
    port: port ?? CONSOLE_PORT,
    orAnyPort: port === undefined,
  });
  const interrupted = cli.io.interrupted();
  cli.terminal.answer({ console: page.url }, [[`The console of ${deployment} is at `, styled("cyan", page.url)]]);
  await interrupted;
  await page.stop();
}
