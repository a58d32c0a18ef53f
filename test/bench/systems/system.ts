import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { type AddressInfo, connect, createServer } from "node:net";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { kill } from "../../support/processes.ts";
import type { Input } from "../workload.ts";

export interface Server {
  address: string;
  /** DynamoDB and SQS requests so far, where there are such. */
  requests?(): Promise<number>;
  stop(): Promise<void>;
}

export interface Producer {
  submit(input: Input): Promise<unknown>;
  /** Missing where the system has no batch call. */
  submitMany?(inputs: Input[]): Promise<unknown>;
  /** Submits a task and waits for its result. Missing where the system has no results. */
  finish?(input: Input): Promise<unknown>;
  close(): unknown;
}

/** A task queue under test. Each module of this folder is one. */
export interface System {
  serve(folder: string, awsLatencies?: boolean): Promise<Server>;
  /** Starts one worker of SLOTS slots in this process. */
  work(address: string, handler: (input: Input) => Promise<void>): Promise<void>;
  produce(address: string): Promise<Producer>;
}

export const load = (name: string): Promise<System> => import(`./${name}.ts`);

export const PEER_TOOLS = fileURLToPath(new URL("../../../.tools/peers", import.meta.url));

async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Starts a peer's server on loopback, from .tools or else PATH, and waits until it takes connections. */
export async function startServer(program: string, args: (port: number) => string[], env = {}): Promise<Server> {
  const port = await freePort();
  const own = `${PEER_TOOLS}/bin/${program}`;
  const child = spawn(existsSync(own) ? own : program, args(port), {
    env: { ...process.env, ...env },
    stdio: "ignore",
  });
  await once(child, "spawn").catch(() => {
    throw new Error(
      `${program} is missing. Run: micromamba create -y -p ${PEER_TOOLS} -c conda-forge temporalio-cli redis-server`,
    );
  });
  process.once("exit", () => child.kill("SIGKILL"));
  while (child.exitCode === null) {
    const socket = connect(port, "127.0.0.1");
    const open = await once(socket, "connect").then(
      () => true,
      () => false,
    );
    socket.destroy();
    if (open) return { address: `127.0.0.1:${port}`, stop: () => kill(child) };
    await setTimeout(100);
  }
  throw new Error(`${program} exited with status ${child.exitCode}.`);
}
