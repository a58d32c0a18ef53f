// Standalone activities on the development server, with its default storage in memory.
import { randomUUID } from "node:crypto";
import { Client, Connection } from "@temporalio/client";
import { QUEUE, SLOTS } from "../workload.ts";
import { type System, startServer } from "./system.ts";

export const serve: System["serve"] = () =>
  startServer(
    "temporal",
    (port) =>
      `server start-dev --headless --ip 127.0.0.1 --port ${port} --disable-config-env --disable-config-file --dynamic-config-value activity.enableStandalone=true`.split(
        " ",
      ),
    { TEMPORAL_VERSION_CHECK_DISABLED: "1" },
  );

export const work: System["work"] = async (address, noop) => {
  const { DefaultLogger, NativeConnection, Runtime, Worker } = await import("@temporalio/worker");
  Runtime.install({ logger: new DefaultLogger("ERROR") });
  const worker = await Worker.create({
    connection: await NativeConnection.connect({ address }),
    taskQueue: QUEUE,
    activities: { noop },
    maxConcurrentActivityTaskExecutions: SLOTS,
  });
  void worker.run();
};

export const produce: System["produce"] = async (address) => {
  const connection = await Connection.connect({ address });
  const { activity } = new Client({ connection });
  const submit = (input) =>
    activity.start("noop", { id: randomUUID(), taskQueue: QUEUE, args: [input], startToCloseTimeout: "1h" });
  return {
    submit,
    finish: async (input) => (await submit(input)).result(),
    close: () => connection.close(),
  };
};
