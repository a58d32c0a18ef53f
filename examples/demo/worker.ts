// A worker with one of two activities: `worker.ts NAME ACTIVITY`, with TASKBERTH_ENDPOINT set.
import { setTimeout } from "node:timers/promises";
import { type Context, Worker } from "../../sdk/index.ts";

const [name, activity] = process.argv.slice(2);

async function render({ scene, frames }: { scene: string; frames: number }, ctx: Context) {
  const done = Number(ctx.lastProgress ?? 0);
  for (let frame = done + 1; frame <= frames; frame++) {
    await setTimeout(500, undefined, { signal: ctx.signal });
    await ctx.progress(frame);
    console.log(`${name}: ${scene}, frame ${frame} of ${frames}`);
  }
  return `${scene}.mp4, finished by ${name}`;
}

async function thumbnail({ scene }: { scene: string }) {
  return `${scene}.png`;
}

const worker = new Worker({ queues: ["media"], activities: activity === "render" ? { render } : { thumbnail } });

// Do not outlive the demo, however it ends.
process.on("disconnect", () => process.exit());
await worker.run({ grace: "1s" });
process.exit();
