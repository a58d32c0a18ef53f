import { BrokenPromise } from "../promises/index.ts";
import type { World } from "../world/index.ts";
import type { Plot } from "./plots.ts";

/** For each world, what each step of each task has resolved with. */
const resolved = new WeakMap<World, Map<string, string>>();

/**
 * Goes through steps, a sleep and a wait, and holds each to giving one result. `began` is itself a step, so it changes only
 * when a retry forgets them all.
 */
export async function book({ tag, workMs }: Plot, ctx, world: World): Promise<void> {
  const results = resolved.get(world) ?? new Map();
  resolved.set(world, results);
  const began = await ctx.step("begin", () => ctx.run);
  const hold = (name: string, result: unknown) => {
    const [key, json] = [`${tag} ${began} ${name}`, JSON.stringify(result)];
    if ((results.get(key) ?? json) !== json) world.fail(new BrokenPromise(3, `the step ${key} gave two results`));
    results.set(key, json);
  };
  const work = () => world.sleep(workMs, ctx.signal).then(() => ctx.run);
  await Promise.all([
    ...["seat", "meal"].map(async (name) => hold(name, await ctx.step(name, work))),
    ctx.step.sleep("cool off", workMs),
  ]);
  hold("go", await ctx.step.waitFor("go", { timeout: "3s" }));
}
