import { bucketOf } from "../../../shared/objects/s3.ts";
import type { AwsResources, Platform, QueueId } from "../../../shared/platform.ts";
import { type Config, parseConfig } from "../../../shared/protocol/config.ts";
import { DAY, SECOND } from "../../../shared/protocol/limits.ts";
import {
  DEFAULT_DEPLOYMENT,
  FUNCTIONS,
  type FunctionId,
  inboxPrefix,
  replyPrefix,
  workerOfInbox,
} from "../../../shared/protocol/names.ts";
import { EVENT_SOURCE_WIRING, TICK, WIRING } from "../../../shared/wiring.ts";
import { Actor, type Policy, type Role } from "./actor.ts";
import { awsClient } from "./aws-clients.ts";
import { BUCKET, Bucket } from "./bucket.ts";
import { Bus } from "./bus.ts";
import type { Service } from "./call.ts";
import { Capacity } from "./capacity.ts";
import { CALM, type Conditions } from "./conditions.ts";
import { Dice } from "./dice.ts";
import { Functions, type Handlers, type Invocation } from "./functions.ts";
import { Network } from "./network.ts";
import { Output } from "./output.ts";
import type { Queue } from "./queue.ts";
import { QUEUE_SETTLE_MS, Sqs } from "./sqs.ts";
import { Table } from "./table.ts";
import { TableSettings } from "./table-settings.ts";
import { Timeline } from "./timeline.ts";
import { feed, tickEveryMinute } from "./triggers.ts";

export interface DeploymentOptions {
  /** As it is written in a file. */
  config?: unknown;
  /** Decides every id and every random choice. Default 1. */
  seed?: number;
  /** Default: Monday 2027-01-04T09:00:00Z. */
  start?: string;
  logLevel?: Platform["logLevel"];
  conditions?: Partial<Conditions>;
  demandQueues?: AwsResources["demandQueues"];
  handlers: Handlers;
}

/** What can have an outage. `lambda` is every function. */
export type Part = Service | FunctionId | "scheduler";

/** The AWS side of a world: the services, and the functions wired to them. */
export class Deployment {
  readonly seed: number;
  readonly timeline: Timeline;
  /** May be changed at any time. */
  readonly conditions: Conditions;
  readonly table: Table;
  readonly capacity: Capacity;
  readonly tableSettings = new TableSettings();
  readonly sqs: Sqs;
  readonly bus: Bus;
  readonly bucket: Bucket;
  readonly functions: Functions;
  readonly network: Network;
  readonly output = new Output();
  readonly resources: AwsResources;
  readonly queues = {} as Record<QueueId, Queue>;
  readonly deadLetters = {} as Record<QueueId, Queue>;
  config: Config;
  readonly #options: DeploymentOptions;
  readonly #outages = new Map<Part, number>();
  readonly #births = new Map<Role, number>();

  constructor(options: DeploymentOptions) {
    const name = DEFAULT_DEPLOYMENT;
    const timeline = new Timeline(Date.parse(options.start ?? "2027-01-04T09:00:00Z"));
    const conditions = { ...CALM, ...options.conditions };
    this.#options = options;
    this.seed = options.seed ?? 1;
    this.timeline = timeline;
    this.conditions = conditions;
    this.config = parseConfig(options.config);
    this.table = new Table(name, timeline, conditions, this.dice("dynamodb"));
    this.capacity = new Capacity(this.table, timeline, conditions);
    this.sqs = new Sqs(timeline, conditions, this.dice("sqs"));
    this.bus = new Bus(name, timeline, this.dice("events"));
    this.bucket = new Bucket(timeline);
    const functionIsDown = (id: FunctionId) => this.isDown(id) || this.isDown("lambda");
    this.functions = new Functions(name, timeline, (id) => this.#coldStart(id), functionIsDown);
    this.network = new Network(
      timeline,
      conditions,
      {
        dynamodb: (call, answer) => answer(this.tableSettings.serve(call) ?? this.capacity.serve(call)),
        events: (call, answer) => answer(this.bus.serve(call)),
        s3: (call, answer) => answer(this.bucket.serve(call)),
        sqs: (call, answer) => this.sqs.serve(call, answer),
        lambda: (call, answer) => this.functions.serve(call, answer),
      },
      (service) => this.isDown(service),
    );
    for (const id of FUNCTIONS) this.#wire(id);
    this.resources = {
      deployment: name,
      tableName: this.table.name,
      busName: this.bus.name,
      bucketName: BUCKET,
      queueUrls: Object.fromEntries(Object.entries(this.queues).map(([id, queue]) => [id, queue.url])),
      inboxReadyMs: QUEUE_SETTLE_MS,
      demandQueues: options.demandQueues ?? [],
    };
  }

  /** Virtual time, in milliseconds since the epoch. */
  get now(): number {
    return this.timeline.now;
  }

  /** Every worker's inbox that exists, by worker id. */
  get inboxes(): Map<string, Queue> {
    const prefix = inboxPrefix(this.resources.deployment);
    const inboxes = [...this.sqs.queues].filter(([name]) => name.startsWith(prefix));
    return new Map(inboxes.map(([name, queue]) => [workerOfInbox(name), queue]));
  }

  /** The queues on which waiting clients hear news. */
  get replyQueues(): Queue[] {
    const prefix = replyPrefix(this.resources.deployment);
    return [...this.sqs.queues.values()].filter(({ name }) => name.startsWith(prefix));
  }

  dice(stream: string): Dice {
    return new Dice(this.seed, stream);
  }

  isDown(part: Part): boolean {
    return (this.#outages.get(part) ?? 0) > 0;
  }

  /** Takes parts down until the function that it returns is called. */
  outage(...parts: Part[]): () => void {
    const count = (change: number, which: Part[]) => {
      for (const part of which) this.#outages.set(part, (this.#outages.get(part) ?? 0) + change);
    };
    count(1, parts);
    return () => count(-1, parts.splice(0));
  }

  /** Deploys another configuration. */
  redeploy(config: unknown): void {
    this.config = parseConfig(config);
    this.functions.recycle();
  }

  /** Invokes a function with any event, as its trigger would. */
  invoke(id: FunctionId, event: unknown): Promise<Invocation> {
    return new Promise((resolve) => this.functions.invoke(id, JSON.stringify(event), resolve));
  }

  /** An extra tick of the scheduler, now. `expiry` sweeps on it. */
  tick(id: "expiry" | "cron"): Promise<Invocation> {
    return this.invoke(id, TICK);
  }

  /** A new process, with a clock and randomness of its own. */
  spawn(role: Role, policy?: Policy): Actor {
    const number = (this.#births.get(role) ?? 0) + 1;
    this.#births.set(role, number);
    const name = `${role}-${number}`;
    return new Actor(name, role, this.dice(name).random, this.timeline, this.conditions.clockSkew(), policy);
  }

  awsClient<S extends Service>(service: S, actor: Actor) {
    return awsClient(service, actor, this.network, this.timeline);
  }

  /** What a container is given; also for testing a store or a service alone. */
  platform(actor: Actor = this.spawn("admin")): Platform {
    return {
      resources: this.resources,
      config: this.config,
      dynamodb: this.awsClient("dynamodb", actor),
      sqs: this.awsClient("sqs", actor),
      eventBridge: async () => this.awsClient("events", actor),
      lambda: async () => this.awsClient("lambda", actor),
      bucket: async () => bucketOf(this.awsClient("s3", actor), BUCKET, actor.clock),
      clock: actor.clock,
      random: actor.random,
      logLevel: this.#options.logLevel ?? "INFO",
      write: (text) => void this.output.lines.push({ at: this.now, actor, text }),
    };
  }

  #coldStart(id: FunctionId) {
    const actor = this.spawn(id);
    return { actor, handler: this.#options.handlers[id](this.platform(actor)) };
  }

  #wire(id: FunctionId): void {
    const { consumes, ticks, timeoutSeconds } = WIRING[id];
    if (ticks) tickEveryMinute(id, this, () => this.isDown("scheduler"));
    if (!consumes) return;
    const { visibilityFactor, retentionDays, maxReceiveCount } = EVENT_SOURCE_WIRING;
    const settings = { visibilityMs: visibilityFactor * timeoutSeconds * SECOND, retentionMs: retentionDays * DAY };
    const name = `${DEFAULT_DEPLOYMENT}-${consumes}`;
    const deadLetters = this.sqs.create(`${name}-dead`, settings);
    this.deadLetters[consumes] = deadLetters;
    this.queues[consumes] = this.sqs.create(name, { ...settings, redrive: { maxReceiveCount, deadLetters } });
    feed(id, this.queues[consumes], this, () => this.isDown("sqs"));
  }
}
