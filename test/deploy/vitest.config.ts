import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const path = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

export default defineConfig({
  root: path("../.."),
  test: {
    include: ["test/deploy/**/*.test.ts"],
    // Each file runs programs that fill the machine, and some rebuild dist/.
    fileParallelism: false,
    testTimeout: 600_000,
    hookTimeout: 600_000,
    env: { AWS_EC2_METADATA_DISABLED: "true", TASKBERTH_PYTHON: path("../../.tools/deploy/bin/python") },
  },
});
