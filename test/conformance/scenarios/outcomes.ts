import { expect } from "vitest";
import { DAY, HOUR } from "../../../shared/protocol/limits.ts";
import type { Scenarios } from "../session.ts";

const ONCE = { retry: { maxAttempts: 1 } };
const AWKWARD = { text: 'é 😀 \u0000 \uffff "', numbers: [0, -1.5, 2 ** 53 - 1], empty: [{}, [], "", null, false] };

export const outcomes: Scenarios = {
  "returns results unchanged, and tells a handler of its task": {
    async run(session) {
      for (const value of [AWKWARD, 0, false, ""]) {
        const task = await session.submit({ do: "return", value });
        expect((await session.reaches(task, "completed")).result).toEqual(value);
      }

      const metadata = { headers: { trace: "t-1" }, tags: { order: "A-17" } };
      const placement = { requires: { vram: { min: 16 } }, needs: { gpu: 2 } };
      const task = await session.submit({ do: "context" }, { ...metadata, ...placement });
      const identity = { taskId: task.id, namespace: "default", queue: "conformance", activity: "act" };
      const { result } = await session.reaches(task, "completed");
      expect(result).toMatchObject({ ...identity, ...metadata, attempt: 1, run: 1, resources: { gpu: [0, 1] } });
      await session.slotsAreFree();
    },
  },

  "passes a task's affinity key to its handler": {
    async run(session) {
      const task = await session.submit({ do: "context" }, { affinity: { key: "sdxl", wait: "1s" } });
      expect((await session.reaches(task, "completed")).result.affinity).toBe("sdxl");
    },
  },

  "reports a throw, a retry, a rejection and a result that is too large": {
    async run(session) {
      const threw = await session.submit({ do: "throw", message: "broken" }, ONCE);
      expect(await session.outcomeOf(threw)).toMatchObject({ type: "threw", message: "broken" });

      const retried = await session.submit({ do: "retry", message: "busy", after: "2d" });
      const { attempts, nextRunAt, error } = await session.reaches(retried, "delayed");
      expect(await session.outcomeOf(retried)).toMatchObject({ type: "retried" });
      expect(error.message).toBe("busy");
      expect(Date.parse(nextRunAt) - Date.parse(attempts[0].endedAt)).toBe(2 * DAY);

      const rejected = await session.submit({ do: "reject", message: "never" });
      expect(await session.outcomeOf(rejected)).toEqual({ type: "rejected", message: "never" });

      const large = await session.submit(session.tooLarge);
      expect(await session.outcomeOf(large)).toMatchObject({ type: "unusable", code: "PAYLOAD_TOO_LARGE" });
      await session.slotsAreFree();
    },
  },

  "sleeps, suspends and continues, and keeps progress between runs": {
    async run(session) {
      const suspend = { do: "suspend", key: "approval", input: { do: "context" } };
      const sleep = { do: "sleep", duration: "1h", input: suspend, progress: { done: 1 } };
      const job = await session.submit({ do: "continue", input: sleep });

      const sleeping = await session.reaches(job, "delayed");
      expect(sleeping.parent).toBe(job.id);
      await session.client.task(sleeping.id).runNow();
      expect((await session.reaches(job, "suspended")).suspendedOn).toBe("approval");
      await job.resume("yes", { key: "approval" });

      const { result } = await session.reaches(job, "completed");
      expect(result).toMatchObject({ attempt: 1, run: 3, lastProgress: { done: 1 }, resumeValue: "yes" });
    },
  },

  "forks, and reads every page of the children in the join": {
    prepare(wire) {
      wire.rewrite = async (request, forward) => {
        const answer = await forward(request);
        if (request.op !== "children" || !answer.ok || answer.value.children.length < 2) return answer;
        return { ...answer, value: { children: answer.value.children.slice(0, 1), next: request.args.from + 1 } };
      };
    },
    async run(session) {
      const children = [
        { do: "return", value: "first" },
        { do: "reject", message: "second" },
        { do: "return", value: "third" },
      ];
      const job = await session.submit({ do: "fork", children, join: { do: "children" }, onFailure: "continue" });
      expect((await session.reaches(job, "completed")).result).toEqual([
        [0, "completed", "first"],
        [1, "failed", "REJECTED"],
        [2, "completed", "third"],
      ]);
    },
  },

  "enforces both timeouts, and sends an extension": {
    async run(session) {
      for (const clock of ["timeout", "progressTimeout"]) {
        const task = await session.submit({ do: "wait" }, { ...ONCE, [clock]: "200ms" });
        expect(await session.outcomeOf(task)).toEqual({ type: "timedOut", clock });
      }
      await session.slotsAreFree();

      const extended = await session.startWaiting({ extend: "3h" });
      const extendedTo = await session.until("the run is extended", async () => (await extended.describe()).extendedTo);
      expect(Date.parse(extendedTo) - Date.now()).toBeGreaterThan(2 * HOUR);
    },
  },
};
