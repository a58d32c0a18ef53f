import { describe, expect, it } from "vitest";
import { serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { inputsRun, results, submitAll } from "../dispatch/scene.ts";
import { several, upTo } from "./scene.ts";

const LABELLED = { labels: { vram: 100 } };
const distinct = (index: number) => ({ requires: { vram: { min: index } } });
const withPartitions = (partitions: number) => ({ config: { queues: [{ name: "q", partitions }] } });

describe("many requirements", () => {
  it("keep priority and age exact among eight", () =>
    simulate({}, async (world) => {
      const fields = (index) => ({ ...distinct(index % 8), input: index, priority: index < 12 ? 3 : 1 });
      const tasks = await submitAll(world.client(), 16, fields);
      await serve(world, {}, LABELLED);
      await results(tasks);
      expect(inputsRun(world)).toEqual([12, 13, 14, 15, ...upTo(12)]);
    }));

  it("stay with a backlog of higher priority once they have come upon it", () =>
    simulate({}, async (world) => {
      await submitAll(world.client(), 20, (index) => ({ ...distinct(index), input: "low" }));
      await submitAll(world.client(), 8, () => ({ ...distinct(50), input: "high", priority: 1 }));
      await serve(world, {}, LABELLED);
      await world.until(() => inputsRun(world).filter((input) => input === "high").length === 8);
      expect(inputsRun(world).lastIndexOf("high") - inputsRun(world).indexOf("high")).toBe(7);
    }));

  it.each([1, 4])("fill every idle worker at once when their queue of %i partitions is resumed", (partitions) =>
    simulate(withPartitions(partitions), async (world) => {
      const client = world.client();
      await several(16, () => serve(world, {}, LABELLED));
      await client.queues.pause("q");
      await submitAll(client, 16, (index) => ({ ...distinct(index), activity: "hold" }));
      await world.sleep("1s");
      await client.queues.resume("q");
      await world.sleep("2500ms");
      expect(world.runs).toHaveLength(16);
    }),
  );

  it("are all served from several partitions without a pause, and leave nothing behind", () =>
    simulate(withPartitions(4), async (world) => {
      const tasks = await submitAll(world.client(), 21, distinct);
      const worker = await serve(world, {}, LABELLED);
      await results(tasks);
      const gaps = world.runs.slice(1).map((run, index) => run.startedAt - world.runs[index].endedAt);
      expect(Math.max(...gaps)).toBeLessThan(1000);
      await worker.stop();
      const ofQueue = () => world.table.dump().filter(({ pk, sk }) => /^[QB]#/.test(pk.S) && sk.S !== "C");
      await world.until(() => ofQueue().length === 0);
    }));
});
