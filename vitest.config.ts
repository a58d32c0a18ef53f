import { defineConfig } from "vitest/config";

const QUICK = ["test/{unit,integration}/**/*.test.ts"];
const LONG = ["test/{programs,stack,cost,faults}/**/*.test.ts"];

/** These change something that a whole process has in common: its environment, clock, listeners or tracer. */
const CHANGE_THEIR_PROCESS = [
  "test/unit/{lambda-platform,stop-signals}.test.ts",
  "test/integration/local/lifecycle.test.ts",
  "test/integration/sdk/{connection,otel,scaling}.test.ts",
];

export default defineConfig({
  test: {
    // Generous, since tests wait on conditions: a limit is only met when something is stuck.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    maxWorkers: "100%",
    env: { AWS_EC2_METADATA_DISABLED: "true" },
    projects: [
      // Quick files share processes, since loading the product takes longer than most of them do.
      { extends: true, test: { name: "shared", include: QUICK, exclude: CHANGE_THEIR_PROCESS, isolate: false } },
      { extends: true, test: { name: "alone", include: [...LONG, ...CHANGE_THEIR_PROCESS] } },
    ],
  },
});
