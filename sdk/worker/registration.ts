import { setMaxListeners } from "node:events";
import { formatDuration } from "../../shared/protocol/duration.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { LIMITS, MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import type {
  Abort,
  Assignment,
  Heartbeat,
  InboxMessage,
  Registered,
  ReportAnswer,
} from "../../shared/protocol/workers.ts";
import { whenAborted } from "../timing/abort.ts";
import { waitFor } from "../timing/timing.ts";
import { ControlTime } from "./control-time.ts";
import type { HealthProblem } from "./health.ts";
import type { Host } from "./host.ts";
import { Inbox } from "./inbox.ts";
import { Quarantines } from "./quarantines.ts";
import { Reporter } from "./reporter.ts";
import { Run } from "./run.ts";

interface Held {
  run: Run;
  /** Resolves when deregistering would lose nothing of this run. */
  safe: Promise<unknown>;
  isReported?: boolean;
}

/** Longer than any assignment stays deliverable. */
const EARLY_ABORT_MEMORY_MS = 15 * MINUTE;
/** How long after the grace period a stopping worker goes on trying to report. */
const LAST_REPORT_MS = 5 * SECOND;

/** A worker's life under one id: its inbox, its heartbeats and the assignments that it holds. */
export class Registration {
  readonly id: string;
  /** Resolves when the registration is over: expired, or left. */
  readonly closed: Promise<void>;
  cordoned = false;
  readonly #host: Host;
  readonly #time: ControlTime;
  readonly #inbox: Inbox;
  readonly #reporter: Reporter;
  readonly #quarantines: Quarantines;
  readonly #closing = new AbortController();
  readonly #held = new Map<string, Held>();
  /** Tokens seen, and aborts that came ahead of their assignments, each with the time until which it matters. */
  readonly #seen = new Map<string, number>();
  readonly #abortedEarly = new Map<string, number>();
  #leaseMs: number;
  /** When the control plane last answered, which renews the lease. */
  #answeredAt: number;
  #probe?: string;
  #inboxMissing = false;
  #emptyPolls = 0;

  constructor(host: Host, id: string, registered: Registered, sentAt: number) {
    const closed = this.#closing.signal;
    setMaxListeners(0, closed);
    this.id = id;
    this.closed = whenAborted(closed);
    this.#host = host;
    this.#quarantines = new Quarantines(host, id);
    this.#leaseMs = registered.leaseMs;
    this.#answeredAt = host.connection.clock.now();
    this.#time = new ControlTime(host.connection.clock);
    this.#time.observe(registered.now, sentAt);
    this.#inbox = new Inbox(host, {
      url: registered.inboxUrl,
      closed,
      received: (messages) => this.#received(messages),
      missing: () => {
        this.#inboxMissing = true;
        this.#reporter.beatNow();
      },
    });
    this.#reporter = new Reporter(host, {
      worker: id,
      closed,
      leaseMs: () => this.#leaseMs,
      heartbeat: () => this.#heartbeat(),
      answered: (answer, at, heartbeat) => this.#answered(answer, at, heartbeat),
    });
  }

  /** Begins to poll, and resolves when the first heartbeat has been answered or has failed. */
  open(): Promise<void> {
    this.#briefStandby(this.#host.connection.clock.now());
    void this.#inbox.poll();
    return this.#reporter.start();
  }

  get isOver(): boolean {
    return this.#closing.signal.aborted;
  }

  /** What keeps tasks from reaching the worker under this registration. */
  problems(): HealthProblem[] {
    const problems: HealthProblem[] = [];
    if (this.#inbox.failure) problems.push({ code: "CANNOT_POLL", message: this.#inbox.failure.message });
    if (this.#host.connection.clock.now() - this.#answeredAt > this.#leaseMs) {
      const message = `No heartbeat has been answered within the lease of ${formatDuration(this.#leaseMs)}.`;
      problems.push({ code: "CANNOT_HEARTBEAT", message });
    }
    return [...problems, ...this.#quarantines.problems()];
  }

  /** Acts on an answer, whichever thread it was given to. */
  obey(answer: ReportAnswer): void {
    this.#answeredAt = this.#host.connection.clock.now();
    // The control plane may have forgotten an expired worker, so that answer never lifts a cordon.
    this.cordoned = answer.cordoned || (answer.status === "expired" && this.cordoned);
    if (answer.status === "expired") this.#close("WORKER_LOST");
    else {
      this.#leaseMs = answer.leaseMs;
      for (const abort of answer.abort) this.#abort(abort);
      this.#quarantines.update(answer);
    }
  }

  /** Lets handlers finish until `graceOver`, aborts the rest, and reports what it can. Deregistering comes next. */
  async leave(graceOver: Promise<void>): Promise<void> {
    const held = [...this.#held.values()];
    this.#reporter.beatNow();
    this.#host.standby?.update({ stopping: true });
    for (const { run } of held) if (run.waiting) run.abort("WORKER_STOPPING");

    const safe = Promise.all(held.map(({ safe }) => safe));
    await Promise.race([safe, graceOver]);
    for (const { run } of held) run.abort("WORKER_STOPPING");
    if (!(await waitFor(this.#host.connection.clock, safe, LAST_REPORT_MS))) {
      const message = "The worker stopped with outcomes that it could not report. Those tasks will run again.";
      this.#host.trouble(new TaskberthError("UNAVAILABLE", message));
    }
    this.#close("WORKER_STOPPING");
  }

  #close(code: "WORKER_LOST" | "WORKER_STOPPING"): void {
    if (this.#closing.signal.aborted) return;
    this.#closing.abort();
    this.#host.standby?.update({ worker: undefined });
    for (const { run } of this.#held.values()) run.abort(code);
  }

  #received(messages: InboxMessage[]): void {
    this.#inboxMissing = false;
    if (messages.length === 0) this.#emptyPolls++;
    for (const message of messages) {
      if (message.type === "assign") for (const assignment of message.assignments) this.#accept(assignment);
      else if (message.type === "abort") this.#abort(message);
      else {
        this.#probe = message.nonce;
        this.#reporter.beatNow();
      }
    }
    // No handler has started yet, so the standby has the list before any of them can block this thread.
    if (messages.length > 0) this.#host.standby?.update({ holding: this.#holding() });
  }

  #accept(assignment: Assignment): void {
    const { token, taskId, pickupBy } = assignment;
    if (this.#held.has(token) || this.#seen.has(token) || pickupBy < this.#time.cutoff()) return;
    this.#seen.set(token, pickupBy);
    const done = this.#host.workload.add(assignment.timeoutMs);
    const run = new Run(assignment, this.id, this.#host, this.#time);
    if (this.#abortedEarly.delete(token) || this.#host.stopping.aborted) run.abort("WORKER_STOPPING");

    const reported = run.ended.then(async ({ outcome, vacated }) => {
      this.#shareUnsent();
      await this.#reporter.finished({ token, taskId, outcome, stillRunning: vacated && true });
      await run.releaseUploads();
    });
    const safe = run.ended.then(({ outcome }) => (outcome.type === "handedBack" ? undefined : reported));
    const held: Held = { run, safe };
    this.#held.set(token, held);
    void reported.then(async () => {
      held.isReported = true;
      const { vacated } = await run.ended;
      if (vacated) await vacated.then(() => this.#reporter.released(token));
      this.#held.delete(token);
      done();
    });
  }

  #abort({ token, reason }: Abort): void {
    this.#held.get(token)?.run.abort(reason);
    if (!this.#held.has(token)) this.#abortedEarly.set(token, this.#time.earliest + EARLY_ABORT_MEMORY_MS);
  }

  #holding(): string[] {
    return [...this.#held.keys()].slice(-4 * LIMITS.concurrency);
  }

  /** Gives the runs whose word has not got through, and tells the standby of them. */
  #shareUnsent(): string[] | undefined {
    const tokens = [...this.#held]
      .filter(([, { run, isReported }]) => run.hasNews && !isReported)
      .map(([token]) => token);
    const unsent = tokens.length > 0 ? tokens.slice(-4 * LIMITS.concurrency) : undefined;
    this.#host.standby?.update({ unsent, unsentAt: this.#host.connection.clock.now() });
    return unsent;
  }

  #heartbeat(): Heartbeat {
    const asOf = this.#time.cutoff();
    for (const memory of [this.#seen, this.#abortedEarly]) {
      for (const [token, until] of memory) if (until < asOf) memory.delete(token);
    }
    const emptyPolls = this.#emptyPolls;
    this.#emptyPolls = 0;
    return {
      holding: this.#holding(),
      unsent: this.#shareUnsent(),
      asOf,
      probe: this.#probe,
      stopping: this.#host.stopping.aborted || undefined,
      surplus: this.#host.workload.protection?.hasSurplus || undefined,
      inboxMissing: this.#inboxMissing || undefined,
      emptyPolls: emptyPolls || undefined,
    };
  }

  #answered(answer: ReportAnswer, sentAt: number, heartbeat?: Heartbeat): void {
    this.#time.observe(answer.now, sentAt);
    this.obey(answer);
    if (!heartbeat || this.#closing.signal.aborted) return;
    if (heartbeat.inboxMissing) this.#inboxMissing = false;
    this.#briefStandby(sentAt);
    void this.#host.standby?.shareCredentials();
    this.#host.emit("heartbeat", { id: this.id, slotsInUse: this.#host.slots.inUse, cordoned: this.cordoned });
  }

  #briefStandby(beatAt: number): void {
    const { offset } = this.#time;
    const functionName = this.#host.connection.routeOf("worker")?.name;
    const holding = this.#holding();
    this.#host.standby?.update({ worker: this.id, functionName, leaseMs: this.#leaseMs, holding, offset, beatAt });
  }
}
