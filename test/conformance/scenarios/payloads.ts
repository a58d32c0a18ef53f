import { isDeepStrictEqual } from "node:util";
import { expect } from "vitest";
import { HOUR, SECOND } from "../../../shared/protocol/limits.ts";
import { objectIn, packed } from "../../../shared/protocol/packing.ts";
import type { Scenarios, Session } from "../session.ts";
import { DOWN } from "./outages.ts";

const ONCE = { retry: { maxAttempts: 1 } };
const bytes = (length: number) => Uint8Array.from({ length }, (_, index) => index % 256);
const LARGE = { text: "é\n😀".repeat(10_000), images: [bytes(300_000), bytes(0), bytes(11)] };
const give = (value: unknown) => ({ do: "return", value });

/** Compares without printing, since the values are large. */
async function expectResult(session: Session, task, expected: unknown): Promise<void> {
  await session.reaches(task, "completed");
  expect(isDeepStrictEqual(await task.result(), expected), "the result is what was sent").toBe(true);
}

/** Fails every transfer of one kind, until the worker has tried again and has listed the run as unsent. */
async function outlast(session: Session, action: string, token: string, begin: () => Promise<void>): Promise<void> {
  const { wire } = session;
  const failedAt: number[] = [];
  wire.transferFailure = (call) => {
    if (call.action !== action) return undefined;
    failedAt.push(Date.now());
    return DOWN;
  };
  await begin();
  await session.until(`the worker tries ${action} for over a second`, () => failedAt.at(-1) - failedAt[0] > SECOND);
  await session.heartbeat("the run as unsent", ({ unsent = [] }) => unsent.includes(token));
  wire.transferFailure = undefined;
}

export const payloads: Scenarios = {
  "carries bytes, and data that looks packed": {
    needsPacking: true,
    async run(session) {
      const lookalikes = [{ $payload: { json: "1" } }, { $payload: { object: "aaaaaaaaaaaaaaaa", size: 1 } }];
      for (const value of [bytes(256), { list: [null, bytes(3), { empty: bytes(0) }] }, ...lookalikes]) {
        await expectResult(session, await session.submit(give(value)), value);
      }

      const task = await session.submit({ do: "emit", chunks: [bytes(2)], progress: [bytes(1)], next: give(0) });
      expect((await session.reaches(task, "completed")).progress).toEqual([bytes(1)]);
      const chunks = [];
      for await (const { value } of task.stream()) chunks.push(value);
      expect(chunks).toEqual([bytes(2)]);
      expect(session.wire.transfers, "the transfers of small payloads").toEqual([]);
    },
  },

  "takes and gives objects, and releases what it has uploaded": {
    needsPacking: true,
    async run(session) {
      const task = await session.submit(give(LARGE));
      await expectResult(session, task, LARGE);
      const { object } = objectIn((await session.outcomeOf(task)).result);
      await session.request("the release of its upload", ({ args }) => args?.objects?.includes(object), 0);

      const job = await session.submit({
        do: "fork",
        children: [give(LARGE)],
        join: { do: "children" },
        onFailure: "cancel",
      });
      await expectResult(session, job, [[0, "completed", LARGE]]);
    },
  },

  "keeps objects as the results of steps and the answers of waits": {
    needsPacking: true,
    async run(session) {
      const parts = [
        { do: "step", name: "draw", work: give(LARGE) },
        { do: "waitFor", key: "review" },
      ];
      const task = await session.submit({ do: "each", parts });
      await session.reaches(task, "suspended");
      await task.resume(LARGE.images, { key: "review" });
      await expectResult(session, task, [LARGE, [false, LARGE.images]]);
    },
  },

  "reports a missing or a damaged object as lost, and starts no handler": {
    needsPacking: true,
    async run(session) {
      for (const change of [{ object: "neverUploadedAtAll" }, { sha256: `${"A".repeat(43)}=` }]) {
        const { task, assignment } = await session.submitWithheld(give(LARGE));
        const input = packed({ ...objectIn(assignment.input), ...change });
        await session.deliver({ type: "assign", assignments: [{ ...assignment, input }] });

        expect(await session.outcomeOf(task)).toMatchObject({ type: "unusable", code: "PAYLOAD_LOST" });
        expect(session.startsOf(task)).toEqual([]);
      }
      await session.slotsAreFree();
    },
  },

  "waits out an outage of S3 before a handler, and has the attempt's time counted afresh": {
    needsPacking: true,
    async run(session) {
      const { task, assignment } = await session.submitWithheld(give(LARGE), { ...ONCE, timeout: "1h" });
      const deliver = () => session.deliver({ type: "assign", assignments: [assignment] });
      await outlast(session, "GetObject", assignment.token, deliver);

      await expectResult(session, task, LARGE);
      expect(session.startsOf(task)).toEqual([1]);
      const extensions = session.wire.requests.filter(({ op }) => op === "progress");
      expect(extensions[0]?.args.extendBy, "the extension after a slow download").toBeGreaterThan(HOUR / 2);
    },
  },

  "keeps a result through an outage of S3": {
    needsPacking: true,
    async run(session) {
      const { task, assignment } = await session.submitWithheld({ do: "repeat", text: "x", times: 300_000 }, ONCE);
      const deliver = () => session.deliver({ type: "assign", assignments: [assignment] });
      await outlast(session, "PutObject", assignment.token, deliver);

      await expectResult(session, task, "x".repeat(300_000));
      expect(session.startsOf(task)).toEqual([1]);
    },
  },
};
