import { readFileSync, truncateSync } from "node:fs";
import { build } from "esbuild";
import { describe, expect, it } from "vitest";
import { configJsonSchema } from "../../cli/config/schema.ts";
import { createProgram } from "../../cli/program.ts";
import { REASONS } from "../../shared/protocol/queues.ts";
import { commandLine, scratchFile } from "../support/cli.ts";

const taskberth = commandLine();
const read = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");
const _everyCommand = (parent) => parent.commands.flatMap((command) => [command, ..._everyCommand(command)]);
const pathOf = (command) => (command.parent?.parent ? `${command.parent.name()} ${command.name()}` : command.name());

describe("help", () => {
  it.each(createProgram({}).commands.map(pathOf))("for %s has examples", async (name) => {
    const { status, stdout } = await taskberth([name, "--help"]);
    expect(status).toBe(0);
    expect(stdout).toContain(`Examples:\n  npx taskberth ${name}`);
  });

  it("loads neither the AWS SDK, nor zod, nor the local runtime", async () => {
    const { metafile } = await build({
      entryPoints: ["cli/main.ts"],
      bundle: true,
      packages: "external",
      platform: "node",
      format: "esm",
      write: false,
      metafile: true,
      logLevel: "silent",
    });
    const loaded = new Set(["cli/main.ts"]);
    for (const file of loaded) {
      for (const { path, kind } of metafile.inputs[file]?.imports ?? [])
        if (kind === "import-statement") loaded.add(path);
    }
    expect([...loaded].filter((path) => !/^(cli|shared|node:)/.test(path)).sort()).toEqual([
      "commander",
      "fastest-levenshtein",
    ]);
  });

  it("gives the package's version", async () => {
    expect((await taskberth("--version")).stdout).toBe(`${JSON.parse(read("package.json")).version}\n`);
  });
});

describe("bad usage", () => {
  it.each([
    ["stauts", /unknown command 'stauts'\. Did you mean status\?/],
    ["tasks retyr", /Did you mean retry\? See "npx taskberth tasks --help"/],
    ["tasks list --limt 3", /Did you mean --limit\? See "npx taskberth tasks list --help"/],
    ["submit render", /missing required argument 'activity'/],
    ["submit render resize {width:1}", /"width" is not JSON.*The shell may have taken the quotes/],
    ["submit render resize --priority 9", /whole number from 1 to 5/],
    ["submit render resize --delay 30", /duration with a unit/],
    ["submit render resize --wait-timeout 999d", /up to 366d/],
    ["submit render resize 1 --file x", /either one input or --file/],
    ["submit render resize --id a --file x", /cannot be used with/],
    ["tasks retry", /either task ids, or a filter/],
    ["tasks cancel t1 --queue render", /either task ids, or a filter/],
    ["tasks retry --state running", /--state must be failed/],
    ["tasks --since yesterday", /or a duration ago/],
    ["queue limit render", /either a rate/],
    ["queue limit render 1,5", /must be a number/],
    ["submit q a --group g", /--group needs a limit/],
    ["submit q a --group-ordered", /Name the group with --group/],
    ["submit q a --group g --group-concurrency 1001", /from 1 to 1000/],
    ["submit q a --group g --group-concurrency 2 --group-burst 2", /--group-burst goes with --group-rate/],
    ["submit q a --debounce k", /needs --debounce-window/],
    ["submit q a --debounce-max-wait 1m", /go with --debounce/],
    ["submit q a --debounce k --unique k", /cannot be used with/],
    ["submit q a --unique k --file x", /one task of the whole file/],
    ["submit q a --as-tasks", /goes with --file/],
    ["group limit g", /either --concurrency or --rate or both, or --clear/],
    ["group limit g --rate 0 --clear", /either --concurrency or --rate or both, or --clear/],
    ["group limit g --concurrency 2 --burst 2", /--burst goes with --rate/],
    ["intake replay", /ids of messages, or --all/],
    ["work absent.js --queue render", /absent\.js is not a file/],
    ["status", /endpoint must be a URL/],
  ])("%s exits with 2 and one line, or one JSON error", async (line, message) => {
    const { status, stdout, stderr } = await taskberth(line);
    expect({ status, stdout }).toEqual({ status: 2, stdout: "" });
    expect(stderr).toMatch(/^error: .*\n$/);
    expect(stderr).toMatch(message);
    expect(await taskberth(`${line} --json`)).toMatchObject({
      status: 2,
      stderr: "",
      json: { error: { code: "INVALID_REQUEST", message: expect.stringMatching(message) } },
    });
  });

  it("does not echo control characters", async () => {
    expect((await taskberth(["\x1b[2J"])).stderr).toContain("'\\u001b[2J'");
  });

  it("is coloured on a terminal only, and not under NO_COLOR", async () => {
    expect((await taskberth("nope", { tty: true })).stderr).toContain("\x1b[31m");
    expect((await taskberth("nope", { tty: true, env: { NO_COLOR: "1" } })).stderr).not.toContain("\x1b");
    expect((await taskberth("nope")).stderr).not.toContain("\x1b");
  });
});

describe("config check", () => {
  const check = (config, ...flags) =>
    taskberth(["config", "check", scratchFile("c.json", JSON.stringify(config)), ...flags]);
  const config = {
    workerLease: "90 s",
    queues: [{ name: "render", partitions: 2, defaults: { retry: { maxDelay: "120 minutes" } } }],
    schedules: [{ name: "nightly", cron: "@daily", queue: "render", activity: "report", input: { timeout: 1000 } }],
  };

  it("gives the configuration as it is understood, which is a valid file itself", async () => {
    const { json } = await check(config, "--json");
    expect(json).toMatchObject({
      workerLease: "90s",
      retention: "7d",
      queues: [{ policy: "strict", partitions: 2, unservedAlarmAfter: "2m", defaults: { retry: { maxDelay: "2h" } } }],
      schedules: [{ timeZone: "UTC", input: { timeout: 1000 } }],
    });
    expect((await check(json, "--json")).json).toEqual(json);
  });

  it("shows a person the queues and when each schedule fires", async () => {
    expect((await check(config)).stdout).toMatch(/1 queue and 1 schedule.*render +strict.*nightly .*T00:00:00/s);
  });

  it("takes a group in a queue's defaults and in a schedule", async () => {
    const group = { key: "vendor", concurrency: 2, rateLimit: { perSecond: 0.5, burst: 3 } };
    const grouped = {
      queues: [{ name: "render", defaults: { group } }],
      schedules: [{ ...config.schedules[0], group }],
    };
    expect((await check(grouped, "--json")).json).toMatchObject(grouped);
  });

  it.each([
    [{ group: { key: "g" } }, /defaults\.group must have concurrency, rateLimit or ordered/],
    [{ group: { key: "g", ordered: true, concurrency: 2 } }, /group\.concurrency must be 1/],
    [{ unique: { key: "k" } }, /unique/],
    [{ debounce: { key: "k", window: "1s" } }, /debounce/],
  ])("refuses the defaults %j", async (defaults, message) => {
    expect(await check({ queues: [{ name: "q", defaults }] })).toMatchObject({
      status: 2,
      stderr: expect.stringMatching(message),
    });
  });

  it("exits with 2 and names the line of a fault", async () => {
    expect(await check({ queue: [] }, "--json")).toMatchObject({
      status: 2,
      json: { error: { details: { line: 1 } } },
    });
  });
});

describe("the shipped JSON Schema", () => {
  const shipped = JSON.parse(read("schema/taskberth.config.schema.json"));
  const keysOf = ({ properties = {}, items }) => [
    ...Object.entries(properties).flatMap(([key, member]) => [[key, member], ...keysOf(member)]),
    ...(items ? keysOf(items) : []),
  ];

  it("is current", () => {
    expect(shipped, "npm run schema").toEqual(configJsonSchema());
  });

  it("describes every key", () => {
    expect(keysOf(shipped).flatMap(([key, { description }]) => (description ? [] : key))).toEqual([]);
  });

  it("wants a unit on a duration", () => {
    const pattern = new RegExp(shipped.properties.retention.pattern);
    expect(["7d", "30 s", "1.5 hours", "1h30m", "30", "soon"].filter((text) => !pattern.test(text))).toEqual([
      "30",
      "soon",
    ]);
  });
});

describe("schedule preview", () => {
  const preview = [
    "schedule",
    "preview",
    "30 3 * * *",
    "--tz",
    "Europe/Riga",
    "--after",
    "2027-03-27T00:00:00Z",
    "--count",
    "2",
  ];

  it("gives an array of times", async () => {
    expect((await taskberth([...preview, "--json"])).json).toEqual([
      "2027-03-27T01:30:00.000Z",
      "2027-03-28T01:00:00.000Z",
    ]);
  });

  it("shows a person the zone's own clock", async () => {
    expect((await taskberth(preview)).stdout).toMatch(/27 Mar 2027.*03:30.*\n.*28 Mar 2027.*04:00/);
  });

  it("refuses an expression that never fires", async () => {
    expect((await taskberth(["schedule", "preview", "0 0 30 2 *"])).status).toBe(2);
  });
});

describe("the manual", () => {
  it("has a runbook entry for every reason", () => {
    const page = read("docs/operating/runbook.md");
    expect(REASONS.filter((reason) => !page.includes(`### ${reason}`))).toEqual([]);
  });
});

describe("a file of whole tasks", () => {
  it.each([
    ["7", /line 2: With --as-tasks, each value must be an object/],
    ['{"namespace":"other"}', /line 2: A file goes to one namespace/],
    ['{"group":{"key":"g"}}', /line 2: .*group must have concurrency/],
    ['{"width":640}', /line 2: .*width/],
  ])("is refused before anything is sent if it holds %s", async (line, message) => {
    const { status, stderr } = await taskberth("submit q a --as-tasks --file -", { stdin: `{"input":1}\n${line}\n` });
    expect([status, stderr]).toEqual([2, expect.stringMatching(message)]);
  });
});

describe("a file that is too large", () => {
  it.each([
    ["submit q a --file", 150],
    ["sequence append s --file", 150],
    ["config check", 16],
  ])("is refused by %s, which names its limit", async (command, limit) => {
    const file = scratchFile("large.json", "");
    truncateSync(file, 3 * 1024 ** 3);
    const { status, stderr } = await taskberth([...command.split(" "), file]);
    expect([status, stderr]).toEqual([2, `error: ${file} is larger than the limit of ${limit} MiB.\n`]);
  });

  it.each([
    [() => Buffer.alloc(151 * 1024 ** 2), "standard input is larger than the limit of 150 MiB"],
    [() => "1\n".repeat(10_001), "standard input holds more than the limit of 10000 inputs"],
  ])("is refused on standard input too (%#)", async (stdin, message) => {
    const { status, stderr } = await taskberth("sequence append s --file -", { stdin: stdin() });
    expect([status, stderr]).toEqual([2, expect.stringContaining(message)]);
  });
});
