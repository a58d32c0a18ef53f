#!/usr/bin/env node
import { run } from "./program.ts";

async function interrupted(): Promise<void> {
  // Only commands that keep running load any of the SDK here, which keeps help quick.
  const { onStopSignal } = await import("../sdk/worker/stop-signals.ts");
  return new Promise((resolve) => {
    const stopListening = onStopSignal(() => {
      stopListening();
      resolve();
    });
  });
}

const { stdout, stderr, env } = process;
// Under Node 20 the AWS SDK would open every command with a notice about its own future releases.
env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
for (const output of [stdout, stderr]) {
  output.on("error", (error: NodeJS.ErrnoException) => {
    // A reader such as `head` has seen enough.
    if (error.code !== "EPIPE") throw error;
  });
}

process.exitCode = await run(process.argv.slice(2), {
  get stdin() {
    return process.stdin;
  },
  stdout,
  stderr,
  env,
  interrupted,
});

// A module loaded by `work` may hold sockets or timers of its own, which must not outlast the command.
await Promise.all([stdout, stderr].map((output) => new Promise((flushed) => output.write("", flushed))));
process.exit();
