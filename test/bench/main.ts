import { readFileSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, loadavg, totalmem } from "node:os";
import { parseArgs } from "node:util";
import { ANSWER_MEASURES } from "./answers.ts";
import { FLEET_MEASURES } from "./fleet.ts";
import { GROUP_MEASURES } from "./groups.ts";
import { JOB_MEASURES } from "./jobs.ts";
import { PLACEMENT_MEASURES } from "./placement.ts";
import { type Findings, forPage, forTerminal } from "./report.ts";

const PAGE = new URL("../../docs/performance.md", import.meta.url);

/** Each section, with the module that exports it. */
const SECTIONS = {
  peers: "timed",
  latencies: "timed",
  python: "timed",
  bundles: "cold-start",
  cost: "counted",
  trip: "fleet",
  fleet: "fleet",
  answers: "answers",
  groups: "groups",
  jobs: "jobs",
  placement: "placement",
  affinity: "affinity",
  batches: "batches",
  payloads: "payloads",
  objects: "payloads",
  scale: "counted",
  ceilings: "throttling",
  throttling: "throttling",
  idle: "counted",
  holding: "counted",
  local: "timed",
};

const USAGE = `Usage: npm run bench -- [SECTION...] [--write]
       npm run bench -- fleet|placement [--only MEASURE]... [--size N] [--profile]
       npm run bench -- answers|groups|jobs [--only MEASURE]... [--profile]
Sections: ${Object.keys(SECTIONS).join(", ")}. Default: all but local, which is Taskberth's part of peers.
Measures of answers: ${ANSWER_MEASURES.join(", ")}.
Measures of groups: ${GROUP_MEASURES.join(", ")}.
Measures of jobs: ${JOB_MEASURES.join(", ")}.
Measures of placement: ${PLACEMENT_MEASURES.join(", ")}.
Measures of fleet: ${FLEET_MEASURES.join(", ")}.
  Those that end in -alone run only when named, on 2,000 workers by default.
--write    puts the figures into docs/performance.md, for the sections that it has.
--size     sets the number of workers, nodes, slots or queues; a comparison is with a tenth of it.
--profile  prints calls and cost by function, AWS action and kind of item (see docs/contributing/stored-format.md).
PROFILE=DIR in the environment saves the local runtime's CPU profile.`;

function refuse(problem: string): never {
  console.error(`${problem}\n\n${USAGE}`);
  process.exit(2);
}

function readArguments() {
  const options = {
    write: { type: "boolean" },
    only: { type: "string", multiple: true },
    size: { type: "string" },
    profile: { type: "boolean" },
  } as const;
  try {
    return parseArgs({ options, allowPositionals: true });
  } catch (error) {
    return refuse(error.message);
  }
}

const { values, positionals } = readArguments();
for (const name of positionals) if (!Object.hasOwn(SECTIONS, name)) refuse(`There is no section "${name}".`);
const measures =
  positionals.length === 1
    ? {
        answers: ANSWER_MEASURES,
        fleet: FLEET_MEASURES,
        groups: GROUP_MEASURES,
        jobs: JOB_MEASURES,
        placement: PLACEMENT_MEASURES,
      }[positionals[0]]
    : undefined;
if (values.only && !measures) refuse("--only takes one section: answers, fleet, groups, jobs or placement.");
for (const name of values.only ?? []) if (!measures.includes(name)) refuse(`There is no measure "${name}".`);
if (values.size !== undefined && !/^[1-9]\d*$/.test(values.size)) refuse("--size must be a whole number above 0.");
if (values.write && (values.only || values.size)) refuse("--write takes whole sections, at their own sizes.");
const choices = { only: values.only, size: values.size && Number(values.size), profiled: values.profile };

process.env.AWS_EC2_METADATA_DISABLED = "true";
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";
const machine = `Measured on ${availableParallelism()} cores of ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB, ${process.platform}, Node ${process.versions.node}, with a load average of ${loadavg()[0].toFixed(1)} beforehand.`;

for (const name of positionals.length > 0 ? positionals : Object.keys(SECTIONS).filter((each) => each !== "local")) {
  console.log(`\n## ${name}\n`);
  const began = Date.now();
  const { tables, details = [] }: Findings = await (await import(`./${SECTIONS[name]}.ts`))[name](choices);
  const isMeasured = name === "payloads" || ["timed", "cold-start"].includes(SECTIONS[name]);
  const shown = isMeasured ? [...tables, machine] : tables;
  const took = `(${Math.round((Date.now() - began) / 1000)} s)`;
  console.log([...details, ...shown.map(forTerminal), took].join("\n\n"));
  if (!values.write) continue;
  const text = shown.map(forPage).join("\n\n");
  const between = new RegExp(`(?<=<!-- ${name} -->\n)[^]*?(?=<!-- /${name} -->)`);
  const page = readFileSync(PAGE, "utf8");
  if (!between.test(page)) continue;
  writeFileSync(
    PAGE,
    page.replace(between, () => `\n${text}\n\n`),
  );
}
