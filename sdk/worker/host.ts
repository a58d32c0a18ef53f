import type { TaskberthError } from "../../shared/protocol/errors.ts";
import type { Labels } from "../../shared/protocol/requirements.ts";
import type { Handler } from "../activities/activities.ts";
import type { Connection } from "../connection/connection.ts";
import type { Bucket } from "../payloads/bucket.ts";
import type { Gather } from "./batches/gathering.ts";
import type { WorkerEvents } from "./events.ts";
import type { Logger } from "./logger.ts";
import type { Slots } from "./slots.ts";
import type { Standby } from "./standby.ts";
import type { Workload } from "./workload.ts";

/** What a worker lends to its registrations and runs, and keeps from one registration to the next. */
export interface Host {
  connection: Connection;
  bucket: Bucket;
  handlers: ReadonlyMap<string, Handler>;
  gather: Gather;
  labels?: Labels;
  slots: Slots;
  workload: Workload;
  standby?: Standby;
  logger: Logger;
  stopping: AbortSignal;
  replaceHungAfterMs?: number;
  emit<Name extends keyof WorkerEvents>(name: Name, ...event: WorkerEvents[Name]): void;
  /** Logs the error and emits it. */
  trouble(error: TaskberthError): void;
}
