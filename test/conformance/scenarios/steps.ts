import { expect } from "vitest";
import { HOUR, MINUTE } from "../../../shared/protocol/limits.ts";
import type { Scenarios, Session } from "../session.ts";
import { controlTime } from "../wire.ts";
import { UNAVAILABLE } from "./outages.ts";

const give = (value: unknown) => ({ do: "return", value });
const step = (name: string, work: object) => ({ do: "step", name, work });
const waitFor = (key: string, timeout?: string) => ({ do: "waitFor", key, timeout });
const each = (...parts: object[]) => ({ do: "each", parts });
const caught = (part: object) => ({ do: "catch", part });
const NAP = { do: "stepSleep", name: "nap", duration: "1ms" };

/** The name and the result of every step that the worker has sent. */
const stepsSent = ({ wire }: Session) =>
  wire.requests.filter(({ op }) => op === "step").map(({ args }) => [args.name, args.result]);

export const steps: Scenarios = {
  "gives later runs the stored steps, from every page of them": {
    async run(session) {
      session.wire.rewrite = async (request, forward) => {
        const answer = await forward(request);
        const [first, second] = request.op === "steps" ? answer.value.steps : [];
        return second ? { ...answer, value: { steps: [first], next: first.name } } : answer;
      };
      const task = await session.submit(each(step("z", { do: "context" }), step("a", give(null)), NAP));

      expect(await session.reaches(task, "completed")).toMatchObject({ run: 2, result: [{ run: 1 }, null, null] });
      expect(stepsSent(session).map(([name]) => name)).toEqual(["z", "a", "nap (deadline)", "nap"]);
      expect(await session.outcomeOf(task)).toEqual({ type: "slept", step: "nap", duration: 1 });
    },
  },

  "takes the result that was stored first in place of its own": {
    async run(session) {
      session.wire.rewrite = async (request, forward) => {
        if (request.op === "step") await forward({ ...request, args: { ...request.args, result: "earlier" } });
        return forward(request);
      };
      const { result } = await session.reaches(await session.submit(step("a", give("own"))), "completed");

      expect(result, "the result that the handler was given").toBe("earlier");
    },
  },

  "holds a handler up, and names its run as unsent, until its step is stored": {
    async run(session) {
      session.wire.rewrite = async (request, forward) => (request.op === "step" ? UNAVAILABLE : forward(request));
      const task = await session.submit(step("a", give(7)));
      const { token } = await session.assignmentOf(task);
      await session.heartbeat("the run as unsent", ({ unsent }) => unsent?.includes(token));
      expect(session.reportsOf(task)).toEqual([]);

      session.wire.rewrite = undefined;
      expect(await session.reaches(task, "completed")).toMatchObject({ run: 1, result: 7 });
    },
  },

  "stores the deadline and the answer of a wait in the forms that every SDK reads": {
    async run(session) {
      const task = await session.submit(each(waitFor("editor", "1h"), waitFor("legal", "1ms")));
      await session.reaches(task, "suspended");
      await task.resume("yes", { key: "editor" });
      const { result, attempt } = await session.reaches(task, "completed");

      const isoTime = expect.stringMatching(/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$/);
      expect(stepsSent(session)).toEqual([
        ["editor (deadline)", isoTime],
        ["editor", { timedOut: false, value: "yes" }],
        ["legal (deadline)", isoTime],
        ["legal", { timedOut: true }],
      ]);
      const [[, deadline]] = stepsSent(session);
      expect(Math.abs(Date.parse(deadline) - controlTime() - HOUR)).toBeLessThan(10 * MINUTE);
      expect(result).toEqual([
        [false, "yes"],
        [true, null],
      ]);
      expect(attempt).toBe(1);
    },
  },

  "waits only for what is left of a deadline that was stored first": {
    async run(session) {
      const result = new Date(controlTime() + HOUR).toISOString();
      session.wire.rewrite = async (request, forward) => {
        if (request.op === "step") await forward({ ...request, args: { ...request.args, result } });
        return forward(request);
      };
      const { timeout } = await session.outcomeOf(await session.submit(waitFor("editor", "7d")));

      expect(Math.abs(timeout - HOUR)).toBeLessThan(10 * MINUTE);
    },
  },

  "waits even where the handler catches the wait, and begins no step after it": {
    async run(session) {
      const task = await session.submit(each(caught(waitFor("editor")), caught(step("a", give(1)))));

      expect(await session.outcomeOf(task)).toEqual({ type: "suspended", step: "editor" });
      expect(stepsSent(session)).toEqual([]);
    },
  },

  "lets a step that threw be tried again": {
    async run(session) {
      const task = await session.submit(each(caught(step("a", { do: "throw", message: "No." })), step("a", give(1))));

      expect(await session.reaches(task, "completed")).toMatchObject({ run: 1, result: ["caught", 1] });
    },
  },

  "fails a task once for a misuse of steps, even one that its handler catches": {
    async run(session) {
      const misuses: [object, string][] = [
        [each(step("a", give(1)), step("a", give(2))), "INVALID_REQUEST"],
        [step("a", NAP), "INVALID_REQUEST"],
        [step("a", session.tooLarge), "PAYLOAD_TOO_LARGE"],
      ];
      for (const [misuse, code] of misuses) {
        const task = await session.submit(caught(misuse));
        expect(await session.outcomeOf(task)).toMatchObject({ type: "unusable", code });
        expect(await session.reaches(task, "failed")).toMatchObject({ run: 1 });
      }
    },
  },

  "tells a cleanup how its job ended": {
    async run(session) {
      const cleanup = { activity: "act", input: { do: "ended" } };
      const task = await session.submit({ do: "reject", message: "No seats." }, { cleanup });
      const failed = await session.reaches(task, "failed");

      expect(await session.outcomeOf(failed.cleanup)).toEqual({
        type: "completed",
        result: [task.id, "failed", "REJECTED"],
      });
    },
  },
};
