// Splits a video, transcodes its segments on other workers and stitches them together: npx tsx examples/media.ts
// In your own project, import from "taskberth/local" and "taskberth".
import { setTimeout } from "node:timers/promises";
import { startLocal } from "../infra/local/index.ts";
import { Client, type Context, Worker } from "../sdk/index.ts";

interface Video {
  name: string;
  seconds: number;
}
interface Segment {
  name: string;
  from: number;
}

const SEGMENT_SECONDS = 10;
/** One segment cannot be read until somebody has mended it. */
const damaged = new Set([40]);

// These handlers only stand in for calls of ffmpeg. Real ones pass the keys of files, since a payload is small.
const planning = {
  split({ name, seconds }: Video, ctx: Context) {
    const starts = Array.from({ length: Math.ceil(seconds / SEGMENT_SECONDS) }, (_, index) => index * SEGMENT_SECONDS);
    const segments = starts.map((from) => ({ queue: "gpu", activity: "transcode", input: { name, from } }));
    return ctx.fork(segments, { concurrency: 2, join: { activity: "stitch", input: name } });
  },
  async stitch(name: string, ctx: Context) {
    const files = [];
    for await (const { result } of ctx.children<string>()) files.push(result);
    return ctx.continueWith({ activity: "publish", input: { name, files } });
  },
  publish: ({ name, files }: { name: string; files: string[] }) => `${name}.mp4 from ${files.join(" ")}`,
};

let transcoded = 0;
const encoding = {
  async transcode({ from }: Segment, ctx: Context) {
    await setTimeout(50);
    if (damaged.has(from)) return ctx.reject(`The segment at ${from} s is damaged.`);
    transcoded += 1;
    return `${from}.ts`;
  },
};

const local = await startLocal();
const { endpoint } = local;
const client = new Client<typeof planning>({ endpoint });

// One slot is enough for the planning, since a parent holds none while it waits.
const planner = new Worker({ endpoint, queues: ["media"], activities: planning, concurrency: 1, logger: false });
await planner.start();
const job = await client.submit({ queue: "media", activity: "split", input: { name: "launch", seconds: 50 } });

// The one handle says where the whole job stands. No worker serves "gpu" yet.
for await (const { state, children } of job.watch()) {
  if (state !== "suspended") continue;
  console.log(`waiting: ${children?.completed} of ${children?.total} segments are done`);
  break;
}

const encoder = new Worker({ endpoint, queues: ["gpu"], activities: encoding, concurrency: 1, logger: false });
await encoder.start();
await job
  .result()
  .catch(({ code, details }) => console.log(`${code}: child ${details.index}: ${details.error.message}`));

// A retry keeps the segments that are done.
damaged.clear();
await job.retry();
console.log(await job.result());
console.log(`segments transcoded in all: ${transcoded}`);

await Promise.all([planner.stop(), encoder.stop()]);
await client.close();
await local.stop();
