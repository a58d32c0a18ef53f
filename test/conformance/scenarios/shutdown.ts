import { expect } from "vitest";
import type { Scenarios, Session } from "../session.ts";

async function leavesCleanly(session: Session): Promise<void> {
  const { program, registration } = session;
  await session.until("the worker exits", () => program.exit !== undefined);
  expect(program.exit, "the exit code").toBe(0);
  const isFarewell = ({ op, args }) => op === "deregister" && args.worker === registration.args.worker;
  await session.request("deregister", isFarewell, 0);
}

export const shutdown: Scenarios = {
  "lets a handler finish after SIGTERM, and starts nothing new": {
    async run(session) {
      const running = await session.startWaiting();
      const { task: unstarted, assignment } = await session.submitWithheld({ do: "return", value: 1 });
      session.program.terminate();
      await session.heartbeat("that it is stopping", ({ stopping }) => stopping, 0);
      await session.send({ type: "assign", assignments: [assignment] });
      await session.heartbeat("a heartbeat while it stops", ({ stopping }) => stopping);

      session.program.release(running.id);
      await leavesCleanly(session);
      expect(await session.reaches(running, "completed")).toMatchObject({ run: 1, result: "released" });
      expect(session.startsOf(unstarted), "the runs that started during the stop").toEqual([]);
      expect(await session.reaches(unstarted, "parked")).toMatchObject({ attempt: 1, attempts: [] });
    },
  },

  "hands back what is still running when the grace ends": {
    graceMs: 100,
    async run(session) {
      const task = await session.startWaiting();
      session.program.terminate();
      await leavesCleanly(session);
      expect(await session.reaches(task, "parked")).toMatchObject({ attempt: 1, workerLosses: 0, attempts: [] });
    },
  },
};
