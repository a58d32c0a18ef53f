import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

export default defineConfig({
  root: fileURLToPath(new URL("../..", import.meta.url)),
  test: {
    // The tests of the suite itself say nothing of somebody else's worker.
    include: [process.env.CONFORMANCE_WORKER ? "test/conformance/worker.test.ts" : "test/conformance/*.test.ts"],
    fileParallelism: false,
    // A scenario spends most of its time waiting for the worker's next poll or heartbeat.
    maxConcurrency: 2,
    testTimeout: 600_000,
    env: { AWS_EC2_METADATA_DISABLED: "true" },
  },
});
