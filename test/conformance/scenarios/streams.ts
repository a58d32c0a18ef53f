import { expect } from "vitest";
import { upTo } from "../../../shared/protocol/collections.ts";
import type { Scenarios, Session } from "../session.ts";
import { UNAVAILABLE } from "./outages.ts";

const RETURN = { do: "return", value: 1 };
const WAIT = { do: "wait" };

/** Answers the worker's next `emit` requests with these, one each. */
function answerEmits({ wire }: Session, ...mishaps): void {
  wire.rewrite = (request, forward) => {
    const mishap = request.op === "emit" ? mishaps.shift() : undefined;
    return mishap ? mishap(request, forward) : forward(request);
  };
}

/** Submits a task whose chunks cannot be stored until `wire.rewrite` is cleared, and gives it once it has tried. */
async function startHeldUp(session: Session, chunks: unknown[], next: object) {
  session.wire.rewrite = async (request, forward) => (request.op === "emit" ? UNAVAILABLE : forward(request));
  const task = await session.submit({ do: "emit", chunks, next });
  await session.request("its chunks", ({ op }) => op === "emit", 0);
  return task;
}

async function valuesOf(task): Promise<unknown[]> {
  const values = [];
  for await (const { value } of task.stream()) values.push(value);
  return values;
}

export const streams: Scenarios = {
  "stores chunks in order and once each, through a lost answer and an outage": {
    async run(session) {
      const loseAnswer = async (request, forward) => {
        await forward(request);
        throw new Error("The answer is lost.");
      };
      const pass = (request, forward) => forward(request);
      const refuse = async () => UNAVAILABLE;
      answerEmits(session, loseAnswer, pass, refuse, refuse, loseAnswer);
      // These take three requests at the least.
      const chunks = [null, { text: "é 🎬" }, ...upTo(1100)];
      const task = await session.submit({ do: "emit", chunks, next: RETURN });

      expect(await session.reaches(task, "completed")).toMatchObject({ run: 1 });
      expect(await valuesOf(task)).toEqual(chunks);
    },
  },

  "reports no outcome until its chunks are stored": {
    async run(session) {
      const task = await startHeldUp(session, ["a", "b"], RETURN);
      await session.runAnother();
      await session.heartbeat("a heartbeat while the chunks wait");
      expect(session.reportsOf(task), "the outcomes that overtook their chunks").toEqual([]);

      session.wire.rewrite = undefined;
      await session.reaches(task, "completed");
      expect(await valuesOf(task)).toEqual(["a", "b"]);
    },
  },

  "names a run as unsent while its chunks are on their way": {
    async run(session) {
      const { token } = await session.assignmentOf(await startHeldUp(session, ["a"], WAIT));
      await session.heartbeat("the run as unsent", ({ unsent }) => unsent?.includes(token));

      session.wire.rewrite = undefined;
      await session.heartbeat("a heartbeat with nothing unsent", ({ unsent = [] }) => unsent.length === 0);
    },
  },

  "fails a task once where its chunks are refused": {
    async run(session) {
      const error = { code: "PAYLOAD_TOO_LARGE", message: "The stream is full.", retryable: false, details: {} };
      answerEmits(session, async () => ({ v: 1, ok: false, error }));
      const task = await session.submit({ do: "emit", chunks: upTo(600), next: RETURN });

      expect(await session.outcomeOf(task)).toMatchObject({ type: "unusable", code: "PAYLOAD_TOO_LARGE" });
      expect(await session.reaches(task, "failed")).toMatchObject({ run: 1, error: { code: "PAYLOAD_TOO_LARGE" } });
      expect(session.wire.requests.filter(({ op }) => op === "emit")).toHaveLength(1);
    },
  },

  "stops a handler whose chunks come too late, and sends no more of them": {
    async run(session) {
      const { wire } = session;
      const task = await startHeldUp(session, upTo(600), WAIT);
      wire.withhold = ({ type }) => type === "abort";
      await task.cancel();
      wire.rewrite = undefined;

      expect(await session.abortOf(task)).toBe("WORKER_LOST");
      await session.slotsAreFree();
      expect(wire.requests.filter(({ op, args }) => op === "emit" && args.batch > 0)).toEqual([]);
    },
  },

  "hands a finished task back where it must stop before its chunks are stored": {
    graceMs: 100,
    async run(session) {
      const task = await startHeldUp(session, ["a"], RETURN);
      session.program.terminate();
      await session.until("the worker exits", () => session.program.exit !== undefined);
      expect(await task.describe()).toMatchObject({ state: "parked", attempt: 1, workerLosses: 0 });
    },
  },
};
