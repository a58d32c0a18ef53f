// The conformance program for the Node SDK. docs/reference/protocol.md says what it must offer.
import { appendFileSync, existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Context, Worker } from "../../../sdk/index.ts";

const { CONFORMANCE_FOLDER: folder, CONFORMANCE_GRACE_MS: graceMs } = process.env;

function note({ taskId, run }: Context, entry: object): void {
  appendFileSync(join(folder, "journal"), `${JSON.stringify({ taskId, run, ...entry })}\n`);
}

const taskFor = (input) => ({ activity: "act", input });

const ACTIONS: Record<string, (input, ctx: Context) => unknown> = {
  return: ({ value }) => value,
  repeat: ({ text, times }) => text.repeat(times),
  context(_input, ctx) {
    const { taskId, namespace, queue, activity, attempt, run } = ctx;
    const { headers, tags, affinity, resources, lastProgress, resumeValue } = ctx;
    const identity = { taskId, namespace, queue, activity, attempt, run };
    return { ...identity, headers, tags, affinity, resources, lastProgress, resumeValue };
  },
  throw({ message }) {
    throw new Error(message);
  },
  retry: ({ message, after }, ctx) => ctx.retry({ after, error: new Error(message) }),
  reject: ({ message }, ctx) => ctx.reject(message),
  sleep: ({ duration, input }, ctx) => ctx.sleep(duration, input),
  suspend: ({ key, input }, ctx) => ctx.suspend({ key, input }),
  continue: ({ input }, ctx) => ctx.continueWith(taskFor(input)),
  fork: ({ children, join, onFailure }, ctx) => ctx.fork(children.map(taskFor), { join: taskFor(join), onFailure }),
  async children(_input, ctx) {
    const rows = [];
    for await (const { index, state, result, error } of ctx.children())
      rows.push([index, state, error?.code ?? result]);
    return rows;
  },
  async emit({ chunks, next }, ctx) {
    for (const chunk of chunks) await ctx.emit(chunk);
    return ACTIONS[next.do](next, ctx);
  },
  step: ({ name, work }, ctx) => ctx.step(name, () => ACTIONS[work.do](work, ctx)),
  stepSleep: ({ name, duration }, ctx) => ctx.step.sleep(name, duration).then(() => null),
  async waitFor({ key, timeout }, ctx) {
    const { timedOut, value = null } = await ctx.step.waitFor(key, { timeout });
    return [timedOut, value];
  },
  async each({ parts }, ctx) {
    const results = [];
    for (const part of parts) results.push(await ACTIONS[part.do](part, ctx));
    return results;
  },
  async catch({ part }, ctx) {
    try {
      return await ACTIONS[part.do](part, ctx);
    } catch {
      return "caught";
    }
  },
  ended: (_input, { ended }) => [ended.id, ended.state, ended.error.code],
  async wait({ deaf }, ctx) {
    while (!existsSync(join(folder, ctx.taskId))) {
      if (ctx.signal.aborted && !deaf) return note(ctx, { event: "aborted", reason: ctx.signal.reason.code });
      await sleep(20);
    }
    return "released";
  },
};

async function act(input, ctx: Context) {
  note(ctx, { event: "started" });
  if (input.progress) await ctx.progress(input.progress);
  if (input.extend) await ctx.extend(input.extend);
  return ACTIONS[input.do](input, ctx);
}

const profile = { queues: ["conformance"], concurrency: 4, labels: { vram: 24 }, resources: { gpu: 2 } };
await new Worker({ ...profile, activities: { act } }).run({ grace: Number(graceMs) });
