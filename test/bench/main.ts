import { readFileSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, loadavg, totalmem } from "node:os";
import { parseArgs } from "node:util";
import type { Findings } from "./report.ts";

const PAGE = new URL("../../docs/performance.md", import.meta.url);

/** Each section, with the module that exports it. */
const SECTIONS = {
  peers: "timed",
  latencies: "timed",
  bundles: "cold-start",
  cost: "counted",
  scale: "counted",
  idle: "counted",
  holding: "counted",
  local: "timed",
};

const USAGE = `Usage: npm run bench -- [SECTION...] [--write]
Sections: ${Object.keys(SECTIONS).join(", ")}. Default: all but local, which is Taskberth's part of peers.
--write puts the figures into docs/performance.md. PROFILE=DIR in the environment saves the runtime's CPU profile.`;

const { values, positionals } = parseArgs({
  options: { write: { type: "boolean" } },
  allowPositionals: true,
  strict: false,
});
if (
  positionals.some((name) => !Object.hasOwn(SECTIONS, name)) ||
  Object.keys(values).some((name) => name !== "write")
) {
  console.error(USAGE);
  process.exit(2);
}

process.env.AWS_EC2_METADATA_DISABLED = "true";
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";
const machine = `Measured on ${availableParallelism()} cores of ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB, ${process.platform}, Node ${process.versions.node}, with a load average of ${loadavg()[0].toFixed(1)} beforehand.`;

for (const name of positionals.length > 0 ? positionals : Object.keys(SECTIONS).filter((each) => each !== "local")) {
  console.log(`\n## ${name}\n`);
  const began = Date.now();
  const { tables, details = [] }: Findings = await (await import(`./${SECTIONS[name]}.ts`))[name]();
  const text = [...tables, ...(SECTIONS[name] === "counted" ? [] : [machine])].join("\n\n");
  console.log([...details, text, `(${Math.round((Date.now() - began) / 1000)} s)`].join("\n\n"));
  if (!values.write) continue;
  const between = new RegExp(`(?<=<!-- ${name} -->\n)[^]*?(?=<!-- /${name} -->)`);
  writeFileSync(
    PAGE,
    readFileSync(PAGE, "utf8").replace(between, () => `\n${text}\n\n`),
  );
}
