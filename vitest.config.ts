import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

const QUICK = ["test/{unit,integration}/**/*.test.ts"];
const LONG = ["test/{programs,stack,cost}/**/*.test.ts", "test/integration/{fleet,groups}/*.test.ts"];
const FAULTS = ["test/faults/**/*.test.ts"];

/** These change something that a whole process has in common: its environment, clock, listeners or tracer. */
const CHANGE_THEIR_PROCESS = [
  "test/unit/{lambda-platform,stop-signals}.test.ts",
  "test/integration/local/lifecycle.test.ts",
  "test/integration/sdk/{connection,otel,scaling}.test.ts",
];

/** These files are short, and run for long. Vitest would leave them to the end, where the other cores have nothing to do. */
const SLOWEST = /\/(index|simulation.*|crash-(fleet|objects|moves|matching))\.test\.ts$/;

class SlowestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const sorted = await super.sort(files);
    const isSlow = ({ moduleId }: TestSpecification) => SLOWEST.test(moduleId);
    return [...sorted.filter(isSlow), ...sorted.filter((file) => !isSlow(file))];
  }
}

export default defineConfig({
  test: {
    // Generous, since tests wait on conditions: a limit is only met when something is stuck.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    maxWorkers: "100%",
    sequence: { sequencer: SlowestFirst },
    env: { AWS_EC2_METADATA_DISABLED: "true" },
    projects: [
      // Quick files share processes, since loading the product takes longer than most of them do.
      {
        extends: true,
        test: { name: "shared", include: QUICK, exclude: [...CHANGE_THEIR_PROCESS, ...LONG], isolate: false },
      },
      { extends: true, test: { name: "alone", include: CHANGE_THEIR_PROCESS } },
      { extends: true, test: { name: "long", include: LONG } },
      // One of these tests is hundreds of runs, and CI gives them only the time that other suites leave.
      { extends: true, test: { name: "faults", include: FAULTS, testTimeout: 1_800_000 } },
    ],
  },
});
