// BullMQ on a Redis that appends to disk.
import { Queue, QueueEvents, Worker } from "bullmq";
import { QUEUE, SLOTS } from "../workload.ts";
import { type System, startServer } from "./system.ts";

function connection(address: string) {
  const [host, port] = address.split(":");
  return { host, port: Number(port) };
}

export const serve: System["serve"] = (folder) =>
  startServer("redis-server", (port) => [
    "--bind",
    "127.0.0.1",
    "--port",
    `${port}`,
    "--dir",
    folder,
    "--appendonly",
    "yes",
  ]);

export const work: System["work"] = async (address, handler) => {
  await new Worker(QUEUE, ({ data }) => handler(data), {
    connection: connection(address),
    concurrency: SLOTS,
  }).waitUntilReady();
};

export const produce: System["produce"] = async (address) => {
  const queue = new Queue(QUEUE, { connection: connection(address) });
  let events: QueueEvents | undefined;
  return {
    submit: (data) => queue.add("noop", data),
    submitMany: (inputs) => queue.addBulk(inputs.map((data) => ({ name: "noop", data }))),
    async finish(data) {
      // It would slow the other rounds, in which nobody waits.
      events ??= new QueueEvents(QUEUE, { connection: connection(address) });
      return (await queue.add("noop", data)).waitUntilFinished(events);
    },
    close: () => Promise.all([queue.close(), events?.close()]),
  };
};
