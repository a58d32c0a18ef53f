import { batches } from "../../shared/protocol/batches.ts";
import { isoTime } from "../../shared/protocol/clock.ts";
import { asTaskberthError, reviveError, TaskberthError } from "../../shared/protocol/errors.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { submission } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { type Connection, isTransient } from "../connection.ts";
import { snapshot } from "../payload.ts";

export interface Accepted {
  id: string;
  namespace: string;
  created: boolean;
}

export type Submitted = Accepted | TaskberthError;

interface Entry {
  wire: { id: string; namespace: string };
  bytes: number;
  /** Nobody else knows the id, so a task that is already there came from our own earlier try. */
  ownId: boolean;
  answer(answer: Submitted): void;
}

/** With this many requests in flight, further submits share the next one. */
const REQUESTS_IN_FLIGHT = 8;

const chunked = (entries: Entry[]) =>
  batches(entries, LIMITS.batchItems, { bytes: LIMITS.batchBytes, of: (entry) => entry.bytes });

/** Checks tasks and sends them, in as few requests as it can without waiting for any to fill. */
export class Submitter {
  readonly #connection: Connection;
  #waiting: Entry[] = [];
  #inFlight = 0;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  one(request: unknown): Promise<Submitted> {
    return new Promise((answer) => {
      const entry = this.#prepare(request, answer);
      if (entry && this.#waiting.push(entry) === 1) queueMicrotask(() => void this.#flush());
    });
  }

  async many(requests: unknown[], onProgress?: (done: number) => void): Promise<Submitted[]> {
    const answers = new Array<Submitted>(requests.length);
    let done = 0;
    const entries = requests.flatMap((request, index) => {
      const answer = (submitted: Submitted) => {
        answers[index] = submitted;
        done++;
      };
      return this.#prepare(request, answer) ?? [];
    });
    await this.#sendInOrder(entries, () => onProgress?.(done));
    return answers;
  }

  /** A request that is invalid is answered here, and makes no entry. */
  #prepare(request: unknown, answer: Entry["answer"]): Entry | undefined {
    try {
      const task = validate(submission, request, "task");
      const { value: input, bytes } = snapshot(task.input, "input");
      const wire = {
        ...task,
        input,
        id: task.id ?? randomId(this.#connection.random),
        namespace: task.namespace ?? this.#connection.namespace,
        runAt: task.runAt === undefined ? undefined : isoTime(task.runAt),
      };
      return { wire, bytes, ownId: task.id === undefined, answer };
    } catch (cause) {
      const message = `Invalid task: reading it threw ${String(cause)}.`;
      answer(cause instanceof TaskberthError ? cause : new TaskberthError("INVALID_REQUEST", message, { cause }));
      return undefined;
    }
  }

  async #flush(): Promise<void> {
    if (this.#inFlight >= REQUESTS_IN_FLIGHT) return;
    this.#inFlight++;
    while (this.#waiting.length > 0) await this.#sendInOrder(this.#waiting.splice(0));
    this.#inFlight--;
  }

  /** Once a request has failed as a whole, the rest are not tried: they would fail too, or overtake it. */
  async #sendInOrder(entries: Entry[], afterChunk?: () => void): Promise<void> {
    let failure: TaskberthError | undefined;
    for (const chunk of chunked(entries)) {
      const open = new Set(chunk);
      failure ??= await this.#connection.retrying(() => this.#sendWhileAnswered(open)).catch(asTaskberthError);
      if (failure) for (const entry of open) entry.answer(naming(entry, failure));
      afterChunk?.();
    }
  }

  /**
   * A function that runs short of time answers the tasks that it has not reached with a passing error. They are sent
   * again at once, and only a request that settles no task counts as a failed attempt.
   */
  async #sendWhileAnswered(open: Set<Entry>): Promise<undefined> {
    while (open.size > 0) {
      const sent = open.size;
      const passing = await this.#send(open);
      if (passing && open.size === sent) throw passing;
    }
  }

  /** Answers and removes the entries that get a final answer. If any is left, it gives the reason. */
  async #send(open: Set<Entry>): Promise<TaskberthError | undefined> {
    const entries = [...open];
    const tasks = entries.map((entry) => entry.wire);
    const answers = await this.#connection.producer("submit", { tasks }, { attempts: 1 });
    let passing: TaskberthError | undefined;
    for (const [index, entry] of entries.entries()) {
      const answer = answers[index];
      if (!answer) passing = asTaskberthError("a task went unanswered");
      else if (!answer.ok && isTransient(answer.error)) passing = reviveError(answer.error);
      else {
        const { id, namespace } = entry.wire;
        entry.answer(answer.ok ? { id, namespace, created: answer.created || entry.ownId } : reviveError(answer.error));
        open.delete(entry);
      }
    }
    return passing;
  }
}

/** The task may exist after all. With its id, the caller can find out or submit it again safely. */
function naming({ wire }: Entry, { code, message, retryable, details, cause }: TaskberthError): TaskberthError {
  return new TaskberthError(code, message, { retryable, cause, details: { ...details, id: wire.id } });
}
