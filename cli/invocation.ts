import type { Client } from "../sdk/index.ts";
import { type Io, Terminal } from "./output/terminal.ts";

/** The flags that choose a deployment and a namespace. */
export interface TargetFlags {
  endpoint?: string;
  deployment?: string;
  region?: string;
  namespace?: string;
}

/** What a command is given before its own arguments. */
export class Invocation {
  readonly io: Io;
  readonly terminal: Terminal;
  readonly target: TargetFlags;
  #client?: Promise<Client>;

  constructor(io: Io, { json = false, ...target }: TargetFlags & { json?: boolean }) {
    this.io = io;
    this.terminal = new Terminal(io, json);
    this.target = target;
  }

  /** Made on first use, since offline commands have no need of the AWS SDK. */
  client(): Promise<Client> {
    this.#client ??= import("../sdk/index.ts").then(({ Client }) => new Client(this.target));
    return this.#client;
  }

  async close(): Promise<void> {
    const client = await this.#client?.catch(() => undefined);
    await client?.close();
  }
}
