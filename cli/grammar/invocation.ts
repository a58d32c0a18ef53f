import type { Client } from "../../sdk/index.ts";
import { type Io, Terminal } from "../output/terminal.ts";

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
  readonly #clients = new Map<string | undefined, Client>();

  constructor(io: Io, { json = false, ...target }: TargetFlags & { json?: boolean }) {
    this.io = io;
    this.terminal = new Terminal(io, json);
    this.target = target;
  }

  /** Made on first use, since offline commands have no need of the AWS SDK. */
  async client(namespace = this.target.namespace): Promise<Client> {
    const { exactClient } = await import("../payloads/client.ts");
    const client = this.#clients.get(namespace) ?? exactClient({ ...this.target, namespace });
    this.#clients.set(namespace, client);
    return client;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#clients.values()].map((client) => client.close()));
  }
}
