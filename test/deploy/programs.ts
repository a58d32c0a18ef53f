import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
/** From install-tools.sh. */
export const PYTHON = `${ROOT}.tools/deploy/bin/python`;

export const REGION = "us-east-1";
export const CREDENTIALS = { accessKeyId: "test", secretAccessKey: "test" };

/** An environment in which AWS is `endpoint` and nothing else. By default that is the discard port. */
export function offline(endpoint = "http://127.0.0.1:9"): NodeJS.ProcessEnv {
  const foreign = /^(AWS_|CDK_|TASKBERTH_|VITEST|NODE_ENV|npm_(package|lifecycle|config_local_prefix))/;
  return {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !foreign.test(name))),
    AWS_ENDPOINT_URL: endpoint,
    // moto finds the bucket of a template's URL only behind this host name.
    AWS_ENDPOINT_URL_S3_FOR_CLOUDFORMATION: endpoint.replace("127.0.0.1", "localhost"),
    AWS_ACCESS_KEY_ID: CREDENTIALS.accessKeyId,
    AWS_SECRET_ACCESS_KEY: CREDENTIALS.secretAccessKey,
    AWS_REGION: REGION,
    AWS_CONFIG_FILE: "/dev/null",
    AWS_SHARED_CREDENTIALS_FILE: "/dev/null",
    AWS_EC2_METADATA_DISABLED: "true",
    CDK_DISABLE_CLI_TELEMETRY: "true",
    CDK_DISABLE_VERSION_CHECK: "1",
    PYTHONDONTWRITEBYTECODE: "1",
  };
}

/** Runs a program to its end and gives its standard output. A failure carries all that it printed. */
export async function run(program: string, args: string[], { cwd = ROOT, env = offline() } = {}): Promise<string> {
  const child = spawn(program, args, { cwd, env, stdio: ["ignore", "pipe", "pipe"] });
  const printed = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"] as const) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      printed[stream] += text;
    });
  }
  const [status] = await once(child, "close");
  if (status === 0) return printed.stdout;
  throw new Error(`${program} ${args.join(" ")} exited with ${status}:\n${printed.stdout}${printed.stderr}`);
}
