import { spawnSync } from "node:child_process";
import { expect, it } from "vitest";

it("the compiler checks activity names, inputs and results", () => {
  const args = ["node_modules/typescript/bin/tsc", "--project", "test/fixtures/sdk"];
  expect(spawnSync(process.execPath, args, { encoding: "utf8" })).toMatchObject({ stdout: "", status: 0 });
});
