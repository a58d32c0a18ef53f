import { batches } from "../../shared/protocol/batches.ts";
import { sumOf } from "../../shared/protocol/collections.ts";
import { asTaskberthError, TaskberthError } from "../../shared/protocol/errors.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { type Parcel, packSmall } from "../payloads/parcel.ts";
import { Alarm } from "../timing/timing.ts";
import { type Sender, untilStored } from "./run-requests.ts";

/** Chunks share requests, of which one begins this often. */
const SEND_EVERY_MS = 100;
const BUFFER = { bytes: 1024 * 1024, chunks: 10_000 };
const BATCH_SIZE = { bytes: LIMITS.payloadBytes, of: ({ bytes }: Parcel) => bytes };

/** A checked copy of what a handler emits. */
export const chunkOf = (value: unknown): Parcel => packSmall(value ?? null, "chunk");

type Buffered = Parcel & { restarted: boolean };

/** Notes how far a stream has come. What it gives is to be called if the handler goes back to that point. */
export type RestartPoint = () => () => void;

/** Stores one run's chunks: in order, each once, and through outages. */
export class Emitter {
  /** Why a chunk was refused. Nothing is added after that, since the stream would have a gap. */
  refusal?: TaskberthError;
  readonly #sender: Sender;
  readonly #closing = new AbortController();
  readonly #alarm: Alarm;
  readonly #buffer: Buffered[] = [];
  #bytes = 0;
  #batch = 0;
  #taken = 0;
  #hasRestarted = false;
  #nextSendAt = 0;
  #isFinishing = false;
  #sending?: Promise<void>;
  /** Wakes the emits that wait for room. */
  #waking: (() => void)[] = [];

  constructor(sender: Sender) {
    this.#sender = sender;
    this.#alarm = new Alarm(sender.host.connection.clock);
  }

  get isSending(): boolean {
    return this.#sending !== undefined;
  }

  get isFull(): boolean {
    return this.#bytes > BUFFER.bytes || this.#buffer.length > BUFFER.chunks;
  }

  /** Takes the chunk at once, so that the order is that of the calls. Resolves when the buffer has room for more. */
  async emit(value: unknown): Promise<void> {
    this.#throwIfClosed();
    if (this.#isFinishing)
      throw new TaskberthError("INVALID_STATE", "ctx.emit was called after its handler had ended.");
    try {
      const chunk = chunkOf(value);
      this.#buffer.push({ ...chunk, restarted: this.#hasRestarted });
      this.#hasRestarted = false;
      this.#taken++;
      this.#bytes += chunk.bytes;
    } catch (error) {
      this.refusal = asTaskberthError(error);
      throw error;
    }
    this.#sending ??= this.#sendAll();
    while (this.isFull) {
      await new Promise<void>((wake) => this.#waking.push(wake));
      this.#throwIfClosed();
    }
  }

  readonly restartPoint: RestartPoint = () => {
    const takenBefore = this.#taken;
    return () => {
      this.#hasRestarted ||= this.#taken > takenBefore;
    };
  };

  /** Takes nothing further, and says whether all that was taken has been stored. */
  async finish(): Promise<boolean> {
    this.#isFinishing = true;
    this.#alarm.wake();
    await this.#sending;
    return this.#buffer.length === 0;
  }

  abandon(reason: TaskberthError): void {
    this.#closing.abort(reason);
    this.#alarm.wake();
  }

  #throwIfClosed(): void {
    this.#closing.signal.throwIfAborted();
    if (this.refusal) throw this.refusal;
  }

  async #sendAll(): Promise<void> {
    const { clock } = this.#sender.host.connection;
    // Chunks that are emitted together go together.
    await clock.sleep(0);
    try {
      while (this.#buffer.length > 0 && !this.#closing.signal.aborted) {
        const waitMs = this.#nextSendAt - clock.now();
        if (waitMs > 0 && !this.#isFinishing && this.#nextBatch().length === this.#buffer.length)
          await this.#alarm.sleep(waitMs);
        this.#nextSendAt = clock.now() + SEND_EVERY_MS;
        await this.#send(this.#nextBatch());
        this.#wakeEmits();
      }
    } catch (error) {
      this.refusal ??= asTaskberthError(error);
    }
    this.#sending = undefined;
    this.#wakeEmits();
  }

  /** Only the first chunk of a request can be marked as restarted. */
  #nextBatch(): Buffered[] {
    const [batch = []] = batches(this.#buffer.slice(0, LIMITS.batchItems), LIMITS.batchItems, BATCH_SIZE);
    const restartAt = batch.findIndex(({ restarted }, index) => restarted && index > 0);
    return restartAt === -1 ? batch : batch.slice(0, restartAt);
  }

  async #send(batch: Buffered[]): Promise<void> {
    const { host, address } = this.#sender;
    const restarted = batch[0]?.restarted || undefined;
    const args = { ...address, batch: this.#batch, chunks: batch.map(({ wire }) => wire), restarted };
    const request = (options: object) => host.connection.worker("emit", args, options);
    if (!(await untilStored(this.#sender, this.#closing.signal, request))) return;
    this.#batch++;
    this.#buffer.splice(0, batch.length);
    this.#bytes -= sumOf(batch, ({ bytes }) => bytes);
  }

  #wakeEmits(): void {
    for (const wake of this.#waking.splice(0)) wake();
  }
}
