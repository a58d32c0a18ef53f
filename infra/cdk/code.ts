import { cpSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { Stage } from "aws-cdk-lib";
import { Code } from "aws-cdk-lib/aws-lambda";
import type { Construct } from "constructs";
import { CONFIG_FILE } from "../../functions/environment.ts";
import type { Config } from "../../shared/protocol/config.ts";
import type { FunctionId } from "../../shared/protocol/names.ts";

export type BundleId = FunctionId | "teardown";

/** Goes through the package's `imports`, which hold for the sources and for the built files alike. */
function bundleFolder(id: BundleId): string {
  try {
    return dirname(createRequire(import.meta.url).resolve(`#bundles/${id}/index.mjs`));
  } catch (cause) {
    throw new Error(`The code of Taskberth's ${id} function is not built. In a clone, run "npm run build".`, { cause });
  }
}

/** A function's prebuilt bundle, with the configuration beside it. */
export function functionCode(scope: Construct, id: BundleId, config: Config): Code {
  const outdir = Stage.of(scope)?.assetOutdir;
  if (!outdir) throw new Error("The Taskberth construct must be inside a CDK App.");
  const folder = join(outdir, `taskberth.${scope.node.addr}`, id);
  rmSync(folder, { recursive: true, force: true });
  cpSync(bundleFolder(id), folder, { recursive: true });
  writeFileSync(join(folder, CONFIG_FILE), JSON.stringify(config));
  return Code.fromAsset(folder);
}
