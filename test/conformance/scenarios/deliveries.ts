import { expect } from "vitest";
import { refusal } from "../../../infra/local/calls.ts";
import { HOUR } from "../../../shared/protocol/limits.ts";
import type { Scenarios } from "../session.ts";
import { controlTime } from "../wire.ts";

const RETURN = { do: "return", value: 1 };
const assign = (...assignments) => ({ type: "assign", assignments });

export const deliveries: Scenarios = {
  "runs a duplicate delivery once, during its run and after it": {
    async run(session) {
      const task = await session.startWaiting();
      const assignment = await session.assignmentOf(task);
      await session.deliver(assign(assignment));
      session.program.release(task.id);
      await session.reaches(task, "completed");
      await session.heartbeat("a heartbeat without the finished run", ({ holding }) => holding.length === 0);

      await session.deliver(assign(assignment));
      await session.runAnother();
      expect(session.startsOf(task)).toEqual([1]);
    },
  },

  "drops a late delivery, and gets work again after the probe that follows": {
    async run(session) {
      const { task, assignment } = await session.submitWithheld(RETURN);
      const { asOf } = await session.heartbeat("a heartbeat");
      await session.deliver(assign({ ...assignment, pickupBy: asOf - 1 }));
      await session.runAnother();
      expect(session.startsOf(task), "the runs that a late delivery started").toEqual([]);

      // The control plane takes the task back when it sees a heartbeat from after the real pickup time.
      const hasProbed = () => session.wire.messages.some(({ type }) => type === "probe");
      session.wire.rewrite = (request, forward) => {
        if (!request.args?.heartbeat || hasProbed()) return forward(request);
        const heartbeat = { ...request.args.heartbeat, asOf: Date.now() + HOUR };
        return forward({ ...request, args: { ...request.args, heartbeat } });
      };
      await session.until("the control plane sends a probe", hasProbed);
      expect(await session.reaches(task, "completed")).toMatchObject({ attempt: 1, result: 1 });
    },
  },

  "answers a probe, and reports an outcome, without waiting for its next heartbeat": {
    toldLeaseMs: HOUR,
    async run(session) {
      await session.probe();
      await session.runAnother();
    },
  },

  "keeps to notBefore and to a deadline": {
    async run(session) {
      const once = { retry: { maxAttempts: 1 } };
      const early = await session.submitWithheld(RETURN);
      const soon = await session.submitWithheld(RETURN);
      const overdue = await session.submitWithheld(RETURN, once);
      const slow = await session.submitWithheld({ do: "wait" }, once);
      await session.send(
        assign(
          { ...early.assignment, notBefore: controlTime() + HOUR },
          { ...soon.assignment, notBefore: controlTime() + 500 },
          { ...overdue.assignment, deadline: controlTime() - HOUR },
          { ...slow.assignment, deadline: controlTime() + 500 },
        ),
      );

      await session.reaches(soon.task, "completed");
      for (const { task } of [overdue, slow]) {
        expect(await session.outcomeOf(task)).toEqual({ type: "timedOut", clock: "timeout" });
      }
      await session.heartbeat("the token that waits", ({ holding }) => holding.includes(early.assignment.token));
      await early.task.cancel();
      await session.slotsAreFree();
      expect(session.startsOf(early.task), "the runs that started before notBefore").toEqual([]);
      expect(session.startsOf(overdue.task), "the runs that started after their deadline").toEqual([]);
    },
  },

  "ignores a type of message that it does not know, and says when its inbox is missing": {
    async run(session) {
      const missing = refusal("QueueDoesNotExist", "The specified queue does not exist.");
      await session.deliver({ type: "addedLater" });

      session.wire.failure = ({ action }) => (action === "ReceiveMessage" ? missing : undefined);
      // This ends the poll that is under way.
      await session.send({ type: "addedLater" });
      await session.heartbeat("inboxMissing", ({ inboxMissing }) => inboxMissing, 0);
      session.wire.failure = undefined;
      await session.runAnother();
    },
  },
};
