import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { startLocal } from "../../infra/local/index.ts";
import type { Client } from "../../sdk/index.ts";
import { readConfigFile } from "../../shared/files/config-file.ts";
import { DEFAULT_CONFIG_FILE } from "../../shared/files/names.ts";
import { startConsole } from "../console/server.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { logLines } from "../output/log.ts";
import { record } from "../output/table.ts";
import { bold, styled } from "../output/text.ts";
import { exactClient } from "../payloads/client.ts";

interface Flags {
  port: number;
  data: string;
  config?: string;
  consolePort?: number;
}

export async function dev(cli: Invocation, flags: Flags): Promise<void> {
  const { terminal } = cli;
  const file = flags.config ?? (existsSync(DEFAULT_CONFIG_FILE) ? DEFAULT_CONFIG_FILE : undefined);
  const config = file === undefined ? {} : readConfigFile(file);
  const dataDir = resolve(flags.data);
  const interrupted = cli.io.interrupted();

  terminal.progress("Starting…");
  const local = await startLocal({
    config,
    dataDir,
    port: flags.port,
    logLevel: "WARN",
    onLog(line) {
      const { level, message, ...fields } = JSON.parse(line);
      terminal.note(...logLines(level, message, fields));
    },
    onTaskEvent({ type, detail: { v, eventId, deployment, ...fields } }) {
      terminal.note(...logLines("EVENT", type, fields));
    },
  });
  const { endpoint } = local;
  const target = { endpoint, namespace: cli.target.namespace };
  let client: Client | undefined;
  try {
    client = exactClient(target);
    // The same port at every start lets a page that was left open find the console again.
    const port = flags.consolePort ?? (flags.port === 0 ? 0 : flags.port + 1);
    const page = await startConsole(client, { target, port, orAnyPort: flags.consolePort === undefined });
    terminal.answer({ endpoint, console: page.url, dataDir, config: file ?? null }, [
      bold("Taskberth is ready."),
      ...record({
        Endpoint: styled("cyan", endpoint),
        Console: styled("cyan", page.url),
        Data: dataDir,
        Configuration: file ?? "none, so any queue is accepted",
      }),
      "",
      "Point workers, clients and other commands at it with:",
      `  export TASKBERTH_ENDPOINT=${endpoint}`,
    ]);
    await interrupted;
    await page.stop();
  } finally {
    await client?.close();
    await local.stop();
  }
}
