import { Console } from "node:console";
import { PassThrough } from "node:stream";
import pino from "pino";
import { expect, it, vi } from "vitest";
import winston from "winston";
import { adopt, withFields } from "../../sdk/worker/logger.ts";

const winstonTo = (stream) => winston.createLogger({ transports: [new winston.transports.Stream({ stream })] });

it.each([
  ["pino", (stream) => pino(stream)],
  ["a child of pino", (stream) => pino(stream).child({ app: "a" })],
  ["winston", winstonTo],
  ["a child of winston", (stream) => winstonTo(stream).child({ app: "a" })],
  ["console", (stream) => new Console(stream)],
])("%s keeps the message, the fields and an error", async (_, make) => {
  const stream = new PassThrough();
  const log = withFields(adopt(make(stream)), { taskId: "task-7" });
  log.warn("Fetching /%d0%c3 failed.", { error: new Error("the disk is full") });
  const line = await vi.waitUntil(() => stream.read()?.toString());
  for (const part of ["Fetching /%d0%c3 failed.", "task-7", "the disk is full"]) expect(line).toContain(part);
});

it("a logger that throws or rejects loses only its entry", async () => {
  const written = [];
  const log = adopt({
    error: JSON.parse,
    warn: () => Promise.reject(new Error("down")),
    info: (line) => written.push(line),
  });
  for (const level of ["error", "warn", "info"]) log[level](level);
  await new Promise(setImmediate);
  expect(written).toEqual(["info"]);
});
