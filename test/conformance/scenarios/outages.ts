import { expect } from "vitest";
import { demand, refusal } from "../../../infra/local/calls.ts";
import { HOUR, SECOND } from "../../../shared/protocol/limits.ts";
import { DEFAULT_DEPLOYMENT, functionName } from "../../../shared/protocol/names.ts";
import type { Scenarios } from "../session.ts";

export const DOWN = refusal("ServiceUnavailable", "The service is down.", 503);
const THROTTLED = refusal("TooManyRequestsException", "Rate exceeded.", 429);
const CRASHED = {
  status: 200,
  headers: { "x-amz-function-error": "Unhandled" },
  body: { errorMessage: "It crashed." },
};
export const UNAVAILABLE = {
  v: 1,
  ok: false,
  error: { code: "UNAVAILABLE", message: "No.", retryable: true, details: {} },
};

export const outages: Scenarios = {
  "registers through throttling and a crash of the function": {
    prepare(wire) {
      const failures = [THROTTLED, CRASHED];
      wire.failure = ({ service }) => (service === "lambda" ? failures.shift() : undefined);
    },
    async run(session) {
      expect(session.wire.failed).toHaveLength(2);
      await session.runAnother();
    },
  },

  "keeps its handlers and outcomes through an outage": {
    async run(session) {
      const { wire, program } = session;
      const finishing = await session.startWaiting();
      const lasting = await session.startWaiting();
      const { token } = await session.assignmentOf(finishing);
      wire.failure = () => DOWN;
      // This ends the poll that is under way.
      await session.send({ type: "addedLater" });
      program.release(finishing.id);

      await session.until("the worker sends the outcome again", () => session.reportsOf(finishing).length > 1);
      await session.until("the worker polls", () => wire.failed.some(({ action }) => action === "ReceiveMessage"));
      // Four heartbeats take about as long as a lease.
      for (let beats = 0; beats < 4; beats++) {
        await session.heartbeat("the unacknowledged token", ({ holding }) => holding.includes(token));
      }
      wire.failure = undefined;

      await session.runAnother();
      program.release(lasting.id);
      for (const task of [finishing, lasting]) {
        expect(await session.reaches(task, "completed")).toMatchObject({ run: 1, result: "released" });
      }
    },
  },

  "sends an outcome again after a retryable error, after `again` and after a lost answer": {
    async run(session) {
      const mishaps = [
        async () => UNAVAILABLE,
        async (request, forward) => {
          const answer = await forward({ ...request, args: { ...request.args, outcomes: [] } });
          return { ...answer, value: { ...answer.value, again: request.args.outcomes.map(({ token }) => token) } };
        },
        async (request, forward) => {
          await forward(request);
          throw new Error("The answer is lost.");
        },
      ];
      session.wire.rewrite = (request, forward) => {
        const mishap = request.args?.outcomes?.length > 0 ? mishaps.shift() : undefined;
        return mishap ? mishap(request, forward) : forward(request);
      };
      const task = await session.submit({ do: "return", value: 1 });
      await session.until("the worker sends the outcome a fourth time", () => session.reportsOf(task).length > 3);
      await session.heartbeat("a heartbeat without the finished run", ({ holding }) => holding.length === 0);
      expect(await session.reaches(task, "completed")).toMatchObject({ run: 1, result: 1 });
    },
  },

  "names a run as unsent until its outcome is stored, and no other": {
    async run(session) {
      const { wire, program } = session;
      const finishing = await session.startWaiting();
      await session.startWaiting();
      const { token } = await session.assignmentOf(finishing);
      wire.rewrite = async (request, forward) => (request.args?.outcomes?.length > 0 ? UNAVAILABLE : forward(request));
      program.release(finishing.id);

      const { unsent } = await session.heartbeat("a heartbeat with an unsent run", ({ unsent }) => unsent?.length > 0);
      expect(unsent).toEqual([token]);
      wire.rewrite = undefined;
      await session.heartbeat("a heartbeat with nothing unsent", ({ unsent = [] }) => unsent.length === 0);
    },
  },

  "does not take a handler that waits for its progress report for a silent one": {
    async run(session) {
      const { wire } = session;
      wire.rewrite = async (request, forward) => (request.op === "progress" ? UNAVAILABLE : forward(request));
      const task = await session.submit({ do: "return", value: 1, progress: "begun" }, { progressTimeout: "3s" });
      const { token } = await session.assignmentOf(task);

      const first = await session.heartbeat("the run as unsent", ({ unsent }) => unsent?.includes(token));
      await session.heartbeat("a heartbeat beyond the limit", ({ asOf }) => asOf > first.asOf + 3 * SECOND);
      wire.rewrite = undefined;
      expect(await session.outcomeOf(task)).toEqual({ type: "completed", result: 1 });
    },
  },

  "comes back no sooner than an error says": {
    async run(session) {
      const overloaded = { ...UNAVAILABLE, error: { ...UNAVAILABLE.error, details: { retryAfterMs: SECOND } } };
      const times: number[] = [];
      session.wire.rewrite = async (request, forward) => {
        if (request.op !== "progress") return forward(request);
        times.push(performance.now());
        return times.length === 1 ? overloaded : forward(request);
      };
      await session.reaches(await session.submit({ do: "return", value: 1, progress: "begun" }), "completed");
      expect(times[1] - times[0]).toBeGreaterThanOrEqual(SECOND);
    },
  },

  // The lease is real here. A slow machine may expire the worker more than once, so no count is asserted.
  "aborts its handlers when it is expired, and registers under a new id": {
    workerLease: "4s",
    async run(session) {
      const task = await session.startWaiting({}, { maxWorkerLosses: 1000 });
      const expired = session.registration.args.worker;
      session.wire.failure = () => DOWN;
      await session.until("the worker is expired", async () => (await session.workers()).length === 0);
      session.wire.failure = undefined;

      expect(await session.abortOf(task)).toBe("WORKER_LOST");
      session.program.release(task.id);
      expect(await session.reaches(task, "completed")).toMatchObject({ attempt: 1, result: "released" });
      expect(session.registration.args.worker).not.toBe(expired);
    },
  },

  "takes a cordon from the answer that tells of its expiry": {
    async run(session) {
      const { worker } = session.registration.args;
      session.wire.rewrite = async (request, forward) => {
        const answer = await forward(request);
        if (request.op !== "report" || request.args.worker !== worker) return answer;
        return { ...answer, value: { ...answer.value, status: "expired", cordoned: true } };
      };
      await session.until("the worker registers afresh", () => session.registration.args.worker !== worker);
      expect(session.registration.args.cordoned).toBe(true);
    },
  },

  "carries a cordon over to its next registration": {
    // A worker may give up on an answer after a lease, and would then miss the cordon.
    toldLeaseMs: HOUR,
    async run(session) {
      const { worker } = session.registration.args;
      await session.client.workers.cordon(worker);
      // The answer to the first echo tells of the cordon, and the second echo shows that the worker has read it.
      await session.probe();
      await session.probe();

      // To the worker, this removal is the same as an expiry.
      const Payload = JSON.stringify({ v: 1, op: "deregister", args: { worker } });
      const input = { FunctionName: functionName(DEFAULT_DEPLOYMENT, "census"), Payload };
      await demand(session.runtime.serve, { service: "lambda", action: "Invoke", input, caller: "suite" });
      await session.until("the worker registers afresh", () => session.registration.args.worker !== worker);
      expect(session.registration.args.cordoned).toBe(true);
    },
  },
};
