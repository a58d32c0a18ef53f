import { setMaxListeners } from "node:events";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { ObjectForm } from "../../shared/protocol/packing.ts";
import type { Assignment, RunOutcome } from "../../shared/protocol/workers.ts";
import type { Persist } from "../payloads/bucket.ts";
import { isElsewhere, unpack } from "../payloads/unpack.ts";
import { packOutcome, unusable } from "./handler.ts";
import type { Host } from "./host.ts";
import { untilAnswered } from "./run-requests.ts";

/** The values of an assignment's payloads. */
export type Given = Pick<Assignment, "input" | "lastProgress" | "resumeValue">;

/** About a minute of tries. After that the task is handed back, since another worker may be able to reach S3. */
const DOWNLOAD_TRIES = 20;

/** Fetches one run's large payloads, and uploads those that it makes. An outage of S3 uses none of its task's attempts. */
export class RunPayloads {
  isFetching = false;
  readonly #host: Host;
  readonly #closing = new AbortController();
  #uploaded: { form: ObjectForm }[] = [];

  constructor(host: Host) {
    this.#host = host;
    setMaxListeners(0, this.#closing.signal);
  }

  /** Goes on through outages, until the run is abandoned. */
  readonly persist: Persist = (step) => untilAnswered(this.#host, this.#closing.signal, step);

  abandon(reason: TaskberthError): void {
    this.#closing.abort(reason);
  }

  /** What the handler is to be given or, where it cannot start, the run's outcome. */
  async open({ input, lastProgress, resumeValue }: Assignment): Promise<{ given: Given } | { outcome: RunOutcome }> {
    const { bucket } = this.#host;
    const persist: Persist = (step) => untilAnswered(this.#host, this.#closing.signal, step, DOWNLOAD_TRIES);
    this.isFetching = [input, resumeValue].some(isElsewhere);
    try {
      const values = { input: await bucket.open(input, persist), resumeValue: await bucket.open(resumeValue, persist) };
      return { given: { ...values, lastProgress: unpack(lastProgress) } };
    } catch (error) {
      const isLost = error instanceof TaskberthError && error.code === "PAYLOAD_LOST";
      return { outcome: isLost ? unusable(error) : { type: "handedBack", started: false } };
    } finally {
      this.isFetching = false;
    }
  }

  /** The outcome as it is to be reported, once its large payloads are in the bucket. */
  async send(chosen: RunOutcome): Promise<RunOutcome> {
    const { outcome, uploads } = packOutcome(chosen, this.#host.connection.random);
    if (uploads.length === 0) return outcome;
    this.#uploaded = uploads.map(({ form }) => ({ form }));
    try {
      await this.#host.bucket.upload(uploads, this.persist);
      return outcome;
    } catch (error) {
      return this.#closing.signal.aborted ? { type: "handedBack", started: true } : unusable(error);
    }
  }

  /** Once the outcome has been reported: lets the control plane remove the uploads that it did not take. */
  release(): Promise<void> {
    return this.#host.bucket.release(this.#uploaded);
  }
}
