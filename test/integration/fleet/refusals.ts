import { describe, expect, it } from "vitest";
import { job, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { upTo } from "./scene.ts";

const named = (count: number, value: unknown) =>
  Object.fromEntries(upTo(count).map((index) => [`name${index}`, value]));
const PROTO = JSON.parse('{"__proto__": 1}');

describe("a bad requirement or offer", () => {
  it.each([
    [{ requires: "gpu" }, /requires must be an object/],
    [{ requires: { gpu: true } }, /requires\.gpu must be a value, a list/],
    [{ requires: { gpu: [] } }, /requires\.gpu .*1 to 64/],
    [{ requires: { gpu: upTo(65) } }, /requires\.gpu .*64/],
    [{ requires: { vram: {} } }, /requires\.vram .*min/],
    [{ requires: { vram: { min: "24" } } }, /requires\.vram.* number/],
    [{ requires: { vram: { minimum: 24 } } }, /requires\.vram.*min/],
    [{ requires: { vram: { min: 24, max: 16 } } }, /requires\.vram\.max must be at least min/],
    [{ requires: { "": "x" } }, /needs a name/],
    [{ requires: PROTO }, /__proto__/],
    [{ requires: named(300, "x") }, /requires must be at most 2048 bytes/],
    [{ needs: { gpu: 0 } }, /needs\.gpu .*1 to 1,?024/],
    [{ needs: { gpu: 0.5 } }, /needs\.gpu .*1 to 1,?024/],
    [{ needs: named(9, 1) }, /needs must have at most 8 entries/],
  ])("of a task is refused with its cause: %#", (options, message) =>
    simulate({}, async (world) => {
      const refusal = { code: "INVALID_REQUEST", message: expect.stringMatching(message) };
      await expect(world.client().submit(job(options))).rejects.toMatchObject(refusal);
    }),
  );

  it.each([
    [{ labels: { gpu: ["l4"] } }, /labels\.gpu must be a number, or text/],
    [{ labels: { vram: Number.NaN } }, /labels\.vram must be a number, or text/],
    [{ labels: PROTO }, /__proto__/],
    [{ resources: { gpu: 1025 } }, /resources\.gpu .*1 to 1,?024/],
    [{ resources: { gpu: 1 }, concurrency: 257 }, /concurrency must be at most 256 for a worker with resources/],
  ])("of a worker is refused with its cause: %#", (options, message) =>
    simulate({}, (world) => expect(serve(world, {}, options)).rejects.toThrow(message)),
  );
});
