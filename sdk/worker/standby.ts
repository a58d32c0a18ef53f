import { Worker as Thread } from "node:worker_threads";
import type { LambdaClientConfig } from "@aws-sdk/client-lambda";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { WIRE_VERSION } from "../../shared/protocol/versions.ts";
import type { ReportAnswer } from "../../shared/protocol/workers.ts";
import type { Connection } from "../connection/connection.ts";
import { threadCode } from "./thread-code.ts";

/** All that the thread needs to heartbeat by itself. It is sent in parts, as they change. */
export interface Briefing {
  /** Undefined between registrations. */
  worker?: string;
  /** The name by which the main thread reaches the census function. */
  functionName?: string;
  leaseMs: number;
  holding: string[];
  /** The runs whose word had not got through, and when that was. */
  unsent?: string[];
  unsentAt: number;
  stopping?: boolean;
  /** The control plane's clock less the local one. */
  offset: number;
  /** When the main thread sent the last heartbeat that was answered. */
  beatAt: number;
  settings?: LambdaClientConfig;
}

export interface ThreadData {
  proxy: string | undefined;
  /** The main thread's clock less `process.hrtime`, which all threads share. */
  clockOffset: number;
  envelope: { v: number; op: string; namespace: string };
}

export type ThreadMessage = { worker: string; answer: ReportAnswer } | { failure: string };

export interface StandbyListener {
  answered(worker: string, answer: ReportAnswer): void;
  trouble(error: TaskberthError): void;
}

/** A thread that heartbeats whenever the main thread has not, as when a handler blocks the event loop. */
export class Standby {
  readonly #connection: Connection;
  #thread?: Thread;

  constructor(connection: Connection, listener: StandbyListener) {
    this.#connection = connection;
    const lost = (cause: unknown) => {
      this.#thread = undefined;
      const message =
        `The heartbeat thread is not running (${String(cause)}). The worker goes on, but is expired if a handler ` +
        "blocks the event loop for two leases.";
      listener.trouble(new TaskberthError("NO_HEARTBEAT_THREAD", message, { cause }));
    };
    const workerData: ThreadData = {
      proxy: connection.proxy,
      clockOffset: connection.clock.now() - Number(process.hrtime.bigint() / 1_000_000n),
      envelope: { v: WIRE_VERSION, op: "report", namespace: connection.namespace },
    };
    try {
      // The thread is plain JavaScript, and has no use for the application's loaders and preloads.
      this.#thread = new Thread(threadCode(), { eval: true, workerData, execArgv: [] });
    } catch (error) {
      lost(error);
    }
    this.#thread?.on("error", lost).on("message", (message: ThreadMessage) => {
      if ("answer" in message) return listener.answered(message.worker, message.answer);
      const failure = `A heartbeat from the standby thread failed (${message.failure}).`;
      listener.trouble(new TaskberthError("UNAVAILABLE", failure, { retryable: true }));
    });
    this.#thread?.unref();
  }

  update(briefing: Partial<Briefing>): void {
    this.#thread?.postMessage(briefing);
  }

  /** A provider cannot cross threads, so the thread is given what it last provided. The default chain it runs itself. */
  async shareCredentials(): Promise<void> {
    const { settings, lambda } = this.#connection;
    try {
      const region = await lambda.config.region();
      const provided = settings.credentials && (await lambda.config.credentials());
      const credentials = provided && {
        accessKeyId: provided.accessKeyId,
        secretAccessKey: provided.secretAccessKey,
        sessionToken: provided.sessionToken,
      };
      this.update({ settings: { ...settings, region, credentials } });
    } catch {
      // The main thread's next call meets the same failure, and reports it.
    }
  }

  async close(): Promise<void> {
    await this.#thread?.terminate();
  }
}
