import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { deadLinksIn } from "../support/links.ts";
import { offline, ROOT, run } from "./programs.ts";

const manifest = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
const work = mkdtempSync(join(tmpdir(), "taskberth-package-"));
const repository = join(work, "repository");
const PATIENTLY = { timeout: 120_000 };
const JOB_DONE = { results: [42, 42], complaints: [] };
const QUIETLY = ["--no-audit", "--no-fund", "--prefer-offline"];

/** A repository of the working tree as it stands, with nothing built and nothing that git ignores. */
beforeAll(async () => {
  const files = (await run("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"])).split("\0");
  for (const file of files.filter((each) => each && existsSync(join(ROOT, each)))) {
    cpSync(join(ROOT, file), join(repository, file));
  }
  const identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"];
  for (const args of [["init"], ["add", "."], [...identity, "commit", "-m", "Snapshot"]]) {
    await run("git", args, { cwd: repository });
  }
});
afterAll(() => rmSync(work, { recursive: true, force: true }));

let packed: Promise<string> | undefined;
function pack(): Promise<string> {
  packed ??= run("npm", ["pack", "--pack-destination", work]);
  return packed.then(() => join(work, `${manifest.name}-${manifest.version}.tgz`));
}

/** The command line of the package that is installed in `cwd`. */
function commandLineIn(cwd: string, env = offline()) {
  const bin = join(cwd, "node_modules/.bin/taskberth");

  /** Runs a command for the rest of the test, and gives all that it has printed so far. */
  function start(...args: string[]) {
    const child = spawn(bin, args, { cwd, env, stdio: ["ignore", "pipe", "pipe"] });
    const exited = once(child, "exit");
    onTestFinished(async () => {
      child.kill("SIGKILL");
      await exited;
    });
    let printed = "";
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        printed += text;
      });
    }
    return () => printed;
  }

  async function startDev() {
    const printed = start("dev", "--port", "0", "--data", mkdtempSync(join(cwd, "data-")));
    const urls = () => new Set(printed().match(/http:\/\/127\.0\.0\.1:\d+\S*/g));
    await expect.poll(() => urls().size, PATIENTLY).toBe(2);
    const [endpoint, page] = urls();
    return { endpoint, page };
  }

  return { bin, start, startDev };
}

// Between them, the two installs try both ends of the range of CDK versions.
describe.each([
  { source: "npm pack", locate: pack, cdk: manifest.peerDependencies["aws-cdk-lib"].replace("^", "") },
  {
    source: "a git URL",
    locate: async () => `git+${pathToFileURL(repository)}`,
    cdk: manifest.devDependencies["aws-cdk-lib"].replace("^", ""),
  },
])("installed in an empty folder from $source", ({ locate, cdk }) => {
  const cwd = join(work, `consumer-${cdk}`);
  const { bin, start, startDev } = commandLineIn(cwd);
  const node = (...args: string[]) => run(process.execPath, args, { cwd });

  beforeAll(async () => {
    mkdirSync(cwd);
    await run("npm", ["init", "--yes"], { cwd });
    await run("npm", ["install", ...QUIETLY, await locate()], { cwd });
    cpSync(join(ROOT, "test/deploy/consumer"), cwd, { recursive: true });
  });

  test("it brings neither CDK nor a bundler, and has its licence, changelog and schema", async () => {
    const installed = (path) => existsSync(join(cwd, "node_modules", path));
    expect(["aws-cdk-lib", "constructs", "esbuild", "typescript"].filter(installed)).toEqual([]);
    expect(installed("taskberth/LICENSE")).toBe(true);
    expect(installed("taskberth/CHANGELOG.md")).toBe(true);
    expect(await node("-p", "require('taskberth/schema/taskberth.config.schema.json').type")).toBe("object\n");
    expect(await run(bin, ["--version"], { cwd })).toContain(manifest.version);
  });

  test("no link in its docs is dead", () => {
    const root = join(cwd, "node_modules/taskberth");
    const pages = readdirSync(root, { recursive: true }).filter((file) => /^(?!node_modules).*\.md$/.test(file));
    expect(pages).toContain("docs/guide/get-started.md");
    expect(deadLinksIn(root, pages)).toEqual([]);
  });

  test("the command line runs dev, a worker and a submit, and serves the console", async () => {
    const { endpoint, page } = await startDev();
    start("work", "activities.mjs", "--queue", "maths", "--endpoint", endpoint);
    const answer = await run(bin, ["submit", "maths", "double", "21", "--wait", "--endpoint", endpoint], { cwd });
    expect(answer).toMatch(/^42$/m);
    expect(await (await fetch(page)).text()).toContain("<title>");
  });

  test.each(["imports.mjs", "requires.cjs"])("%s runs a task on the local runtime", async (program) => {
    expect(JSON.parse(await node(program))).toEqual(JOB_DONE);
  });

  test("import and require give the same classes", async () => {
    const same =
      "import('taskberth').then((sdk) => console.log(sdk.TaskberthError === require('taskberth').TaskberthError))";
    expect(await node("-e", same)).toBe("true\n");
  });

  test("importing the SDK loads no emulator and no CDK", async () => {
    const loaded = await node("--import", "./list-modules.mjs", "--input-type=module", "-e", "import 'taskberth'");
    expect(loaded).toContain("/dist/sdk/index.js");
    expect(loaded).not.toMatch(/dynalite|fauxqs|aws-cdk-lib|client-dynamodb|\/dist\/(infra|functions|cli)\//);
  });

  test(`with aws-cdk-lib ${cdk} added, a consumer's stack synthesizes`, async () => {
    await run("npm", ["install", ...QUIETLY, `aws-cdk-lib@${cdk}`, "constructs", "@types/node@20"], { cwd });
    await node("stack.cjs");
    const { Resources } = JSON.parse(readFileSync(join(cwd, "cdk.out/Consumer.template.json"), "utf8"));
    const submit = Object.values(Resources).find(({ Properties }) => Properties?.FunctionName === "media-submit");
    const asset = join(cwd, "cdk.out", `asset.${submit.Properties.Code.S3Key.replace(".zip", "")}`);
    expect(existsSync(join(asset, "index.mjs"))).toBe(true);
    expect(readFileSync(join(asset, "config.json"), "utf8")).toContain('"render"');
  });

  test("the SDK and the construct load where an ES module cannot be required, as under Jest", async () => {
    const flag = "--no-experimental-require-module";
    const { endpoint } = await startDev();
    expect(JSON.parse(await node(flag, "requires.cjs", endpoint))).toEqual(JOB_DONE);
    await node(flag, "stack.cjs");
  });

  test("its types resolve from ES modules, from CommonJS and under a bundler", async () => {
    for (const extension of ["mts", "cts"]) cpSync(join(cwd, "typed.ts"), join(cwd, `typed.${extension}`));
    const tsc = [join(ROOT, "node_modules/typescript/bin/tsc"), "--noEmit", "--strict", "--types", "node"];
    expect(await node(...tsc, "--module", "nodenext", "typed.mts", "typed.cts")).toBe("");
    expect(await node(...tsc, "--module", "preserve", "typed.ts")).toBe("");
  });
});

// install-nodes.sh provides these versions.
describe.each([20, 24])("on Node %i", (major) => {
  const env = { ...offline(), PATH: join(ROOT, `.tools/node${major}/bin`) + delimiter + process.env.PATH };
  const full = join(work, `full-${major}`);
  const lean = join(work, `lean-${major}`);

  beforeAll(async () => {
    expect(await run("node", ["--version"], { env })).toMatch(`v${major}.`);
    for (const [cwd, flags] of [
      [full, []],
      [lean, ["--omit=optional"]],
    ]) {
      cpSync(join(ROOT, "test/deploy/consumer"), cwd, { recursive: true });
      await run("npm", ["init", "--yes"], { cwd, env });
      // What would be a warning about an engine is then an error.
      await run("npm", ["install", ...QUIETLY, "--engine-strict", ...flags, await pack()], { cwd, env });
    }
  });

  test("only the plain install has the emulators and the control plane's libraries", () => {
    const heavy = [
      "dynalite",
      "fauxqs",
      "fastify",
      "@middy/core",
      "@aws-lambda-powertools/logger",
      "@aws-sdk/client-dynamodb",
      "@aws-sdk/client-s3",
      "@aws-sdk/s3-request-presigner",
    ];
    const presentIn = (cwd) => heavy.filter((name) => existsSync(join(cwd, "node_modules", name)));
    expect(presentIn(full)).toEqual(heavy);
    expect(presentIn(lean)).toEqual([]);
  });

  test("the plain install runs a task on the local runtime", async () => {
    expect(JSON.parse(await run("node", ["imports.mjs"], { cwd: full, env }))).toEqual(JOB_DONE);
  });

  test("the lean install has a working producer and worker, in the SDK and on the command line", async () => {
    const { endpoint } = await commandLineIn(full, env).startDev();
    expect(JSON.parse(await run("node", ["requires.cjs", endpoint], { cwd: lean, env }))).toEqual(JOB_DONE);
    const { bin, start } = commandLineIn(lean, env);
    start("work", "activities.mjs", "--queue", "maths", "--endpoint", endpoint);
    const submit = ["submit", "maths", "double", "21", "--wait", "--endpoint", endpoint];
    expect(await run(bin, submit, { cwd: lean, env })).toBe("42\n");
  });

  test("the lean install says how to get the local runtime", async () => {
    const advice = /needs Taskberth's optional dependencies.*npm install --include=optional/;
    const { bin } = commandLineIn(lean, env);
    await expect(run(bin, ["dev", "--port", "0"], { cwd: lean, env })).rejects.toThrow(advice);
    await expect(run("node", ["imports.mjs"], { cwd: lean, env })).rejects.toThrow(advice);
  });
});
