import { describe, expect, it } from "vitest";
import { asRequires, meaningOf, requirementFlags } from "../../cli/flags/requirements.ts";
import { outlineOf } from "../../cli/tasks/job-tree.ts";
import { commandLine } from "../support/cli.ts";

describe("--require", () => {
  it("keeps a value as it was typed, and reads choices and bounds", () => {
    expect(asRequires(["a=1.10", "b=007", "c=24", "d=x,1e3", "e>=1.50", "e<=8", '{"f":"x,y"}', "g=Infinity"])).toEqual({
      ...{ a: "1.10", b: "007", c: 24, d: ["x", "1e3"] },
      ...{ e: { min: 1.5, max: 8 }, f: "x,y", g: "Infinity" },
    });
  });

  it("reads back what an explanation writes", () => {
    const requires = { "a=b": "x,y", c: ["007", 2], d: { min: -1, max: 1e21 }, e: "24", f: { max: 3 }, g: ["x"] };
    expect(meaningOf({ requires: asRequires(requirementFlags({ requires }).require) })).toBe(meaningOf({ requires }));
  });

  it.each([
    ["submit q a --require vram", "Put > and < in quotes"],
    ["submit q a --require vram>24", "must be like"],
    ["submit q a --require vram>=big", "must have a number after >="],
    ["submit q a --require gpu=a --require gpu=b", 'names "gpu" twice'],
    ["submit q a --require vram>=9 --require vram<=3", "must be at least min"],
    ["submit q a --require __proto__=1", "__proto__"],
    ["submit q a --need gpu=0.5", "whole number from 1 to 1024"],
    ["work m.js -q q --resource gpu", "such as gpu=2"],
  ])("refuses %s", async (line, cause) => {
    expect(await commandLine()(line)).toMatchObject({ status: 2, stderr: expect.stringContaining(cause) });
  });
});

describe("the outline of a job", () => {
  const brief = (entries) => entries.map(({ task, folded }) => task?.id ?? folded);

  it("folds 10,000 children to those that matter, and the one that was asked about", () => {
    const states = { 7000: "failed", 9998: "running", 9999: "running" };
    const children = Array.from({ length: 10_000 }, (_, childIndex) => ({
      ...{ id: `c${childIndex}`, parent: "job", childIndex },
      ...{ activity: "transcode", state: states[childIndex] ?? "completed" },
    }));
    const job = { tasks: [{ id: "job", children: { total: 10_000 } }, ...children], isWhole: true } as never;
    const [root] = outlineOf(job, "c42");
    expect(brief("children" in root && root.children)).toEqual([
      ...["c0", "c42", "c7000", "c9998", "c9999"],
      '9,995 more: 9,995 "transcode" completed',
    ]);
  });

  it("folds the middle of a long chain, unless it is told not to", () => {
    const tasks = Array.from({ length: 40 }, (_, at) => ({
      id: `s${at}`,
      parent: `s${at - 1}`,
      continuedAs: `s${at + 1}`,
    }));
    const job = { tasks, isWhole: true } as never;
    expect(brief(outlineOf(job, "s0"))).toEqual(["s0", "s1", "33 more tasks", "s35", "s36", "s37", "s38", "s39"]);
    expect(outlineOf(job, "s0", true)).toHaveLength(40);
  });
});
