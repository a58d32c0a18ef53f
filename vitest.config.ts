import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/{unit,integration,programs,stack,cost,faults}/**/*.test.ts"],
    // Generous, since tests wait on conditions: a limit is only met when something is stuck.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    maxWorkers: "100%",
    env: { AWS_EC2_METADATA_DISABLED: "true" },
  },
});
