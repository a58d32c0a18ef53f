// Each bundle's size, and the time a new process takes to load it. Nothing is invoked.
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { build } from "esbuild";
import { CONFIG_FILE } from "../../functions/environment.ts";
import { bundleFunctions } from "../../scripts/bundle.ts";
import { parseConfig } from "../../shared/protocol/config.ts";
import { FUNCTIONS } from "../../shared/protocol/names.ts";
import { type Findings, figure, table } from "./report.ts";
import { median, times } from "./workload.ts";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const REPEATS = 5;
const NOWHERE = "http://127.0.0.1:9";

const BARE_CLIENTS = `
  import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
  import { SQSClient } from "@aws-sdk/client-sqs";
  export const clients = [new DynamoDBClient(), new SQSClient()];`;

function measure(folder: string): string[] {
  const files = readdirSync(folder).filter((name) => name.endsWith(".mjs"));
  const bytes = files.reduce((sum, name) => sum + statSync(join(folder, name)).size, 0);
  writeFileSync(join(folder, CONFIG_FILE), JSON.stringify(parseConfig()));
  const env = {
    AWS_REGION: "us-east-1",
    AWS_ENDPOINT_URL: NOWHERE,
    AWS_ACCESS_KEY_ID: "test",
    AWS_SECRET_ACCESS_KEY: "test",
    AWS_EC2_METADATA_DISABLED: "true",
    LAMBDA_TASK_ROOT: folder,
    TASKBERTH_DEPLOYMENT: "taskberth",
    TASKBERTH_TABLE: "taskberth",
    TASKBERTH_BUS: "taskberth",
    TASKBERTH_BUCKET: "taskberth",
    TASKBERTH_INTAKE_URL: NOWHERE,
    TASKBERTH_REDRIVE_URL: NOWHERE,
    TASKBERTH_TIMERS_URL: NOWHERE,
    TASKBERTH_LOG_LEVEL: "INFO",
    TASKBERTH_DEMAND_QUEUES: "[]",
  };
  const entry = JSON.stringify(pathToFileURL(join(folder, "index.mjs")));
  const script = `const began = performance.now(); await import(${entry}); console.log(performance.now() - began);`;
  const load = () =>
    Number(execFileSync(process.execPath, ["--no-warnings", "--input-type=module", "-e", script], { env }));
  return [figure(bytes / 1024), figure(median(times(REPEATS, load)))];
}

export async function bundles(): Promise<Findings> {
  const scratch = mkdtempSync(join(tmpdir(), "taskberth-bench-"));
  try {
    await bundleFunctions();
    cpSync(join(ROOT, "dist", "bundles"), scratch, { recursive: true });
    await build({
      stdin: { contents: BARE_CLIENTS, resolveDir: ROOT },
      outdir: join(scratch, "bare"),
      entryNames: "index",
      outExtension: { ".js": ".mjs" },
      bundle: true,
      splitting: true,
      minify: true,
      keepNames: true,
      platform: "node",
      format: "esm",
      mainFields: ["module", "main"],
      conditions: ["module"],
    });
    const rows = FUNCTIONS.map((id) => [`\`${id}\``, ...measure(join(scratch, id))]);
    rows.push(["bare DynamoDB and SQS clients", ...measure(join(scratch, "bare"))]);
    return { tables: [table(["bundle", "KiB, with what loads on demand", "import and set-up, ms"], rows)] };
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}
