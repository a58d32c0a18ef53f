import { HANDLERS } from "../../functions/index.ts";
import { demand } from "../../infra/local/calls.ts";
import { listen } from "../../infra/local/endpoint.ts";
import { type Runtime, startRuntime } from "../../infra/local/runtime.ts";
import { Client } from "../../sdk/index.ts";
import { parseConfig } from "../../shared/protocol/config.ts";
import { randomId, systemRandom } from "../../shared/protocol/ids.ts";
import { sqsJson } from "../../shared/protocol/json.ts";
import { HOUR, LIMITS, MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { until } from "../support/local.ts";
import { Program } from "./program.ts";
import { Wire } from "./wire.ts";

export interface Scenario {
  /** The control plane's real lease. By default it is too long to lapse. */
  workerLease?: string;
  /** The lease that the worker is told of. By default it is short, so that heartbeats come often. */
  toldLeaseMs?: number;
  graceMs?: number;
  /** It is skipped for a worker that does not register as knowing packed payloads. */
  needsPacking?: boolean;
  /** Runs before the worker starts. */
  prepare?(wire: Wire): void;
  /** Runs once the worker has registered and sent a heartbeat. */
  run(session: Session): Promise<void>;
}

export type Scenarios = Record<string, Scenario>;

/** Only a worker that is stuck makes a wait last this long. */
const PATIENCE_MS = 2 * MINUTE;

/** One worker process with a local runtime of its own, and what scenarios do with them. */
export class Session {
  constructor(
    readonly runtime: Runtime,
    readonly client: Client,
    readonly wire: Wire,
    readonly program: Program,
  ) {}

  /** The worker's latest registration: its `args` and its `answer`. */
  get registration() {
    return this.wire.requests.findLast(({ op, answer }) => op === "register" && answer?.ok);
  }

  get isPacked(): boolean {
    return this.registration.args.payloads === "packed";
  }

  /** An input whose result is larger than the worker may send. */
  get tooLarge() {
    const limit = this.isPacked ? LIMITS.largestPayload : LIMITS.payloadBytes;
    // This is also more than an invoke can carry, so the worker has to refuse it itself.
    return { do: "repeat", text: "x".repeat(1000), times: Math.ceil(Math.max(limit, 7_000_000) / 1000) };
  }

  /** How the worker has broken the rules that hold in every scenario. */
  get problems(): string[] {
    const { exit, signalled, journal } = this.program;
    const runs = journal.filter(({ event }) => event === "started").map(({ taskId, run }) => `${run} of ${taskId}`);
    return [
      ...new Set(this.wire.breaches),
      ...runs.filter((run, index) => runs.indexOf(run) < index).map((run) => `Run ${run} started twice.`),
      ...(exit === undefined || signalled ? [] : [`The worker exited by itself, with ${exit}.`]),
    ];
  }

  check(): void {
    const { problems } = this;
    if (problems.length > 0) throw new Error(problems.join("\n"));
  }

  /** Gives the first truthy value of `condition`. It fails at once if the worker breaks a rule meanwhile. */
  async until(what: string, condition: () => unknown) {
    const found = await until(() => this.problems.length > 0 || condition(), PATIENCE_MS).catch((cause) => {
      throw new Error(`Gave up waiting until ${what}.`, { cause });
    });
    this.check();
    return found;
  }

  submit(input: object, options = {}) {
    return this.client.submit({ queue: "conformance", activity: "act", input, ...options });
  }

  /** Submits a task whose handler waits to be released, and gives it once that has started. */
  async startWaiting(input = {}, options = {}) {
    const task = await this.submit({ do: "wait", ...input }, options);
    await this.until("the handler starts", () => this.startsOf(task).length > 0);
    return task;
  }

  /** Submits a task, and gives it with its assignment, which is kept from the worker. */
  async submitWithheld(input: object, options = {}) {
    this.wire.withhold = ({ type }) => type === "assign";
    const task = await this.submit(input, options);
    const assignment = await this.assignmentOf(task);
    this.wire.withhold = undefined;
    return { task, assignment };
  }

  /** Puts a message in the worker's inbox, and gives its id. */
  async send(message: object): Promise<string> {
    const input = { QueueUrl: this.registration.answer.value.inboxUrl, MessageBody: sqsJson({ v: 1, ...message }) };
    const sent = await demand(this.runtime.serve, { service: "sqs", action: "SendMessage", input, caller: "suite" });
    return sent.MessageId;
  }

  /** Sends messages, and waits until the worker has read them. */
  async deliver(...messages: object[]): Promise<void> {
    const ids = await Promise.all(messages.map((message) => this.send(message)));
    await this.until("the worker deletes what it has read", () => ids.every((id) => this.wire.hasDeleted(id)));
  }

  /** Has the worker run one more task. Whatever it was going to start before that has then had its chance. */
  async runAnother(): Promise<void> {
    await this.reaches(await this.submit({ do: "return", value: null }), "completed");
  }

  assignmentOf({ id }) {
    const all = () => this.wire.messages.flatMap(({ assignments = [] }) => assignments);
    return this.until("the task is assigned", () => all().find(({ taskId }) => taskId === id));
  }

  /** The numbers of the task's runs whose handlers have started. */
  startsOf({ id }): number[] {
    return this.program.journal
      .filter(({ event, taskId }) => event === "started" && taskId === id)
      .map(({ run }) => run);
  }

  /** Why the task's handler was told to stop, once it has been. */
  async abortOf({ id }): Promise<string> {
    const find = () => this.program.journal.find(({ event, taskId }) => event === "aborted" && taskId === id);
    return (await this.until("the handler is told to stop", find)).reason;
  }

  /** Every sending of an outcome of the task so far. */
  reportsOf({ id }) {
    return this.wire.requests.flatMap(({ args }) => args?.outcomes ?? []).filter(({ taskId }) => taskId === id);
  }

  async outcomeOf(task) {
    return (await this.until("the worker reports an outcome", () => this.reportsOf(task)[0])).outcome;
  }

  /** The first request that `fits`, from the one with the index `from`. */
  request(what: string, fits: (request) => unknown, from = this.wire.requests.length) {
    return this.until(`the worker sends ${what}`, () => this.wire.requests.slice(from).find(fits));
  }

  async heartbeat(what: string, fits: (heartbeat) => unknown = () => true, from = this.wire.requests.length) {
    const { args } = await this.request(what, ({ args }) => args?.heartbeat && fits(args.heartbeat), from);
    return args.heartbeat;
  }

  /** Sends a probe, and waits until the heartbeat that echoes it has been answered. */
  async probe(): Promise<void> {
    const nonce = randomId(systemRandom);
    await this.send({ type: "probe", nonce });
    await this.request("the probe's nonce", ({ args, answer }) => args?.heartbeat?.probe === nonce && answer, 0);
  }

  /** The description of the job's latest task, once it is in `state`. */
  reaches(task, state: string) {
    return this.until(`the task is ${state}`, async () => {
      const description = await task.describe({ follow: true });
      return description.state === state && !description.continuedAs && description;
    });
  }

  async workers() {
    const workers = [];
    for await (const worker of this.client.workers.list()) workers.push(worker);
    return workers;
  }

  async slotsAreFree(): Promise<void> {
    await this.until("every slot is free", async () => (await this.workers())[0].slotsInUse === 0);
  }
}

/** Takes the worker that `command` starts through one scenario, and throws if it does not conform. */
export async function play(command: string, scenario: Scenario): Promise<"passed" | "skipped"> {
  const { workerLease = "1h", toldLeaseMs = 4 * SECOND, graceMs = HOUR } = scenario;
  const wire = new Wire(toldLeaseMs);
  scenario.prepare?.(wire);
  const runtime = await startRuntime({
    handlers: HANDLERS,
    config: parseConfig({ workerLease }),
    logLevel: "SILENT",
    write: () => {},
    intercept: (call, next) => wire.fromControlPlane(call, next),
  });
  const endpoint = await listen(0, (call) => wire.fromWorker(call, runtime.serve, endpoint.url));
  const client = new Client({ endpoint: runtime.endpoint });
  const program = new Program(command, endpoint.url, graceMs);
  const session = new Session(runtime, client, wire, program);
  try {
    await session.heartbeat("its first heartbeat");
    if (scenario.needsPacking && !session.isPacked) return "skipped";
    await scenario.run(session);
    session.check();
    return "passed";
  } catch (error) {
    error.message += `\n\nThe worker's last output:\n${program.output.slice(-3000)}`;
    throw error;
  } finally {
    await program.close();
    await client.close();
    await endpoint.close();
    await runtime.stop();
  }
}
