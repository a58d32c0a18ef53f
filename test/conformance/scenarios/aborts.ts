import { expect } from "vitest";
import type { Scenarios } from "../session.ts";

export const aborts: Scenarios = {
  "stops the one handler that an abort names, and frees its slot": {
    async run(session) {
      const cancelled = await session.startWaiting();
      const neighbour = await session.startWaiting();
      await cancelled.cancel();
      expect(await session.abortOf(cancelled)).toBe("CANCELLED");

      session.program.release(neighbour.id);
      expect(await session.reaches(neighbour, "completed")).toMatchObject({ run: 1, result: "released" });
      await session.slotsAreFree();
    },
  },

  "obeys an abort that comes in the answer to a report": {
    async run(session) {
      const task = await session.startWaiting();
      const { token } = await session.assignmentOf(task);
      session.wire.withhold = ({ type }) => type === "abort";
      await task.cancel();
      session.wire.rewrite = async (request, forward) => {
        const answer = await forward(request);
        if (!answer.ok || !request.args?.heartbeat) return answer;
        return { ...answer, value: { ...answer.value, abort: [{ token, reason: "CANCELLED" }] } };
      };
      expect(await session.abortOf(task)).toBe("CANCELLED");
      await session.slotsAreFree();
    },
  },

  "starts no assignment whose abort came first, and frees its slot": {
    async run(session) {
      const { task, assignment } = await session.submitWithheld({ do: "return", value: 1 });
      session.wire.withhold = ({ type }) => type === "abort";
      await task.cancel();
      await session.deliver({ type: "abort", token: assignment.token, reason: "CANCELLED" });
      await session.send({ type: "assign", assignments: [assignment] });
      await session.slotsAreFree();
      expect(session.startsOf(task), "the runs that started after their abort").toEqual([]);
    },
  },

  "keeps the slot of a handler that ignores its abort, until it ends": {
    async run(session) {
      const task = await session.startWaiting({ deaf: true });
      const { token } = await session.assignmentOf(task);
      await task.cancel();
      await session.outcomeOf(task);
      await session.runAnother();
      await session.heartbeat("the token of the handler", ({ holding }) => holding.includes(token));
      expect(session.reportsOf(task)[0].stillRunning).toBe(true);
      expect(session.wire.requests.flatMap(({ args }) => args?.released ?? [])).not.toContain(token);

      session.program.release(task.id);
      await session.slotsAreFree();
    },
  },
};
