import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

export default defineConfig({
  root: fileURLToPath(new URL("../..", import.meta.url)),
  test: {
    include: ["test/console/*.test.ts"],
    testTimeout: 120_000,
    hookTimeout: 120_000,
    // Each file runs a browser and a deployment.
    fileParallelism: false,
    env: { AWS_EC2_METADATA_DISABLED: "true" },
  },
});
