import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { vi } from "vitest";
import { offline, PYTHON, REGION, ROOT, run } from "./programs.ts";

export const ACCOUNT = "123456789012";

const BOTO3_CALL = `
import boto3, json, sys
service, operation, arguments = sys.argv[1:]
print(json.dumps(getattr(boto3.client(service, region_name="${REGION}"), operation)(**json.loads(arguments)), default=str))`;

/** An empty AWS account on loopback: moto, with the additions in moto/. From now on it is this process's AWS too. */
export async function startMoto() {
  const folder = mkdtempSync(join(tmpdir(), "taskberth-moto-"));
  const log = join(folder, "functions.log");
  writeFileSync(log, "");
  let skippedMs = 0;
  function skip(ms: number) {
    skippedMs += ms;
    writeFileSync(join(folder, "draft"), String(skippedMs));
    renameSync(join(folder, "draft"), join(folder, "skipped-ms"));
  }
  skip(0);
  const server = spawn(PYTHON, [join(ROOT, "test/deploy/moto/server.py"), folder], {
    env: offline(),
    stdio: ["pipe", "pipe", "inherit"],
  });
  const exited = once(server, "exit");
  const [endpoint] = await Promise.race([once(createInterface({ input: server.stdout }), "line"), exited]);
  if (typeof endpoint !== "string") throw new Error("moto did not start.");
  const env = { ...offline(endpoint), CDK_HOME: folder };
  const names = Object.keys({ ...process.env, ...env }).filter((name) => /^(AWS|TASKBERTH)_/.test(name));
  for (const name of names) vi.stubEnv(name, env[name]);

  /** The real CDK command line, on the app of cdk.json. */
  const cdk = (...args: string[]) =>
    run(join(ROOT, "node_modules/.bin/cdk"), [...args, "--no-notices", "--output", join(folder, "cdk.out")], { env });

  return {
    endpoint,
    env,
    folder,
    cdk,
    /** Moves the functions' clock on. moto's own clock, and so that of delayed messages, stays as it is. */
    skip,
    bootstrap: () => cdk("bootstrap", `aws://${ACCOUNT}/${REGION}`),
    /** Without `--method=direct`, a deploy to moto can fail and still exit with 0. */
    deploy: (...args: string[]) =>
      cdk("deploy", ...args, "--method=direct", "--require-approval=never", "--no-previous-parameters"),
    /** For the services of which the project has no SDK client. */
    aws: async (service: string, operation: string, args = {}) =>
      JSON.parse(await run(PYTHON, ["-c", BOTO3_CALL, service, operation, JSON.stringify(args)], { env })),
    /** Every line that the deployed functions have printed. */
    output: () => readFileSync(log, "utf8").split("\n").filter(Boolean),
    async stop() {
      server.stdin.end();
      await exited;
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
