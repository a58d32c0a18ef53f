import { beforeAll, describe, expect, test } from "vitest";
import { createProgram } from "../../cli/program.ts";
import { Taskberth } from "../../infra/index.ts";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { METRIC_NAMESPACE } from "../../shared/protocol/metrics.ts";
import { deployed, useStacks } from "../deploy/template.ts";
import { simulate, type World } from "../support/world/index.ts";

const { newStack } = useStacks();
const job = { queue: "render", activity: "resize" };
const activities = { resize: async () => {} };

let template: ReturnType<typeof deployed>;
let demand: ReturnType<Taskberth["metricDemand"]>;

beforeAll(() => {
  const stack = newStack();
  demand = new Taskberth(stack, "Tasks").metricDemand("rénder");
  template = deployed(stack);
});

const STATISTICS = { Sum: (values) => values.reduce((a, b) => a + b), Maximum: (values) => Math.max(...values) };
const COMPARISONS = { GreaterThanOrEqualToThreshold: (a, b) => a >= b, LessThanThreshold: (a, b) => a < b };

/** One whole period's statistic, `ago` periods back. As in CloudWatch, the dimensions must match exactly. */
function datapoint(world: World, { Namespace, MetricName, Dimensions, Statistic, Period }, ago = 0) {
  const period = Math.floor(world.now / (Period * SECOND)) - 1 - ago;
  const wanted = Dimensions.map(({ Name, Value }) => `${Name},${Value}`).sort();
  const values = world.metrics
    .filter(({ namespace, name }) => namespace === Namespace && name === MetricName)
    .filter(({ at }) => Math.floor(at / (Period * SECOND)) === period)
    .filter(({ dimensions }) => `${Object.entries(dimensions).sort()}` === `${wanted}`)
    .map(({ value }) => value);
  return values.length > 0 ? STATISTICS[Statistic](values) : undefined;
}

/** An alarm watches one metric, or the sum of several. */
const metricsOf = (alarm) =>
  alarm.Metrics?.flatMap(({ MetricStat: stat }) => (stat ? { ...stat.Metric, ...stat, Statistic: stat.Stat } : [])) ?? [
    alarm,
  ];

/** The deployed alarms on the world's metrics: a model of CloudWatch, in which AWS's own metrics are all quiet. */
function watchAlarms(world: World) {
  const firing = new Set<string>();
  const evaluate = (alarm) => {
    const points = Array.from({ length: alarm.EvaluationPeriods }, (_, ago) => {
      const values = metricsOf(alarm).flatMap((metric) => datapoint(world, metric, ago) ?? []);
      return values.length > 0 ? STATISTICS.Sum(values) : undefined;
    });
    if (alarm.TreatMissingData === "ignore" && points.every((point) => point === undefined)) return;
    const breaching = points.filter((point) =>
      point === undefined
        ? alarm.TreatMissingData === "breaching"
        : COMPARISONS[alarm.ComparisonOperator](point, alarm.Threshold),
    );
    const name = alarm.AlarmName.replace("taskberth-", "");
    firing[breaching.length >= (alarm.DatapointsToAlarm ?? alarm.EvaluationPeriods) ? "add" : "delete"](name);
  };
  /** Lets minutes pass, and gives the alarms that are firing then. */
  return async (minutes: number) => {
    for (let minute = 0; minute < minutes; minute++) {
      await world.sleep(MINUTE);
      template.all("CloudWatch::Alarm").forEach(evaluate);
    }
    return [...firing].sort();
  };
}

/** What the deployed rule would send to the topic. */
function pages(world: World): string[] {
  const [{ EventPattern: pattern, Targets }] = template.all("Events::Rule");
  const { InputPathsMap, InputTemplate } = Targets[0].InputTransformer;
  const [[placeholder, path]] = Object.entries(InputPathsMap);
  return world.events
    .filter(({ source, type }) => pattern.source.includes(source) && pattern["detail-type"].includes(type))
    .filter(({ detail }) => Object.entries(pattern.detail).every(([key, values]) => values.includes(detail[key])))
    .map(({ detail }) => InputTemplate.replace(`<${placeholder}>`, () => detail[path.replace("$.detail.", "")]))
    .map((text) => JSON.parse(text));
}

describe("on the metrics that the functions emit", () => {
  test("a queue that nobody serves fires after its grace, its backlog ages, and a worker clears both", () =>
    simulate({}, async (world) => {
      const after = watchAlarms(world);
      expect(await after(6)).toEqual([]);
      await world.client().submit(job);
      expect(await after(2)).toEqual([]);
      expect(await after(2)).toEqual(["unserved"]);
      expect(await after(13)).toEqual(["backlog-age", "unserved"]);
      await world.worker({ queues: ["render"], activities });
      expect(await after(2)).toEqual([]);
    }));

  test("a paused queue fires nothing and pages nobody", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.queues.pause("render");
      await client.submit(job);
      expect(await watchAlarms(world)(20)).toEqual([]);
      expect(pages(world)).toEqual([]);
    }));

  test("a failed item fires for its task and its sequence, until it is skipped and time has passed", () =>
    simulate({}, async (world) => {
      const [after, client] = [watchAlarms(world), world.client()];
      await world.worker({ queues: ["render"], activities: { resize: (_, ctx) => ctx.reject("No.") } });
      await client.sequences.create({ name: "frames", ...job });
      const { first } = await client.sequences.append("frames", [{}]);
      expect(await after(3)).toEqual(["blocked-sequences", "failed-tasks"]);
      await client.sequences.skip("frames", first);
      expect(await after(2)).toEqual(["failed-tasks"]);
      expect(await after(12)).toEqual([]);
    }));

  test("a bad intake message fires for a quarter of an hour", () =>
    simulate({}, async (world) => {
      const after = watchAlarms(world);
      world.queues.intake.send("not JSON");
      expect(await after(2)).toEqual(["intake-set-aside"]);
      expect(await after(15)).toEqual([]);
    }));

  test("a sweep that has stopped fires until it is back", () =>
    simulate({}, async (world) => {
      const after = watchAlarms(world);
      await after(1);
      const end = world.outage("scheduler");
      expect(await after(3)).toEqual([]);
      expect(await after(3)).toEqual(["sweep-stopped"]);
      end();
      expect(await after(2)).toEqual([]);
    }));

  test("faults that the functions answer for fire once they last, and clear", () =>
    simulate({}, async (world) => {
      const after = watchAlarms(world);
      await world.worker({ queues: ["render"], activities });
      const end = world.intercept(({ role, service }) =>
        role === "census" && service === "dynamodb" ? "fail" : undefined,
      );
      expect(await after(2)).toEqual([]);
      expect(await after(1)).toEqual(["function-errors"]);
      end();
      expect(await after(4)).toEqual([]);
    }));

  test("demand counts parked and running tasks alike, and is zero before and after", () => {
    const listed = JSON.parse(template.lambda("taskberth-expiry").Environment.Variables.TASKBERTH_DEMAND_QUEUES);
    const metric = {
      Namespace: demand.namespace,
      MetricName: demand.metricName,
      Dimensions: Object.entries(demand.dimensions).map(([Name, Value]) => ({ Name, Value })),
      Statistic: demand.statistic,
      Period: demand.period.toSeconds(),
    };
    return simulate({ demandQueues: listed.map(([namespace, queue]) => ({ namespace, queue })) }, async (world) => {
      const after = (duration) => world.sleep(duration).then(() => datapoint(world, metric));
      expect(await after("2m")).toBe(0);
      await world.client().submitMany(Array(3).fill({ ...job, queue: "rénder" }));
      expect(await after("2m")).toBe(3);
      await world.worker({ queues: ["rénder"], concurrency: 2, activities: { resize: () => world.sleep("5m") } });
      expect(await after("2m")).toBe(3);
      expect(await after("5m")).toBe(1);
      expect(await after("5m")).toBe(0);
    });
  });
});

describe("the paging rule", () => {
  test("sends one sentence for each stuck queue after its grace, whatever is in its name", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.submit(job);
      await world.sleep("110s");
      expect(pages(world)).toEqual([]);
      await client.submit({ queue: 'say "hi" \\ $& <b>', activity: "greet" });
      await world.sleep("10m");
      expect(pages(world)).toEqual([
        expect.stringMatching(/^Taskberth deployment taskberth: (?=.*render)(?=.*NO_LIVE_POLLERS).*taskberth why/),
        expect.stringContaining("greet"),
      ]);
    }));

  test("has an alarm on its own failures, by its name and its bus's", () => {
    const [{ Name, EventBusName }] = template.all("Events::Rule");
    const alarm = template.all("CloudWatch::Alarm").find(({ AlarmName }) => AlarmName === "taskberth-paging-failed");
    expect(alarm).toMatchObject({ Namespace: "AWS/Events", MetricName: "FailedInvocations", Threshold: 1 });
    expect(alarm.Dimensions).toEqual([
      { Name: "EventBusName", Value: EventBusName },
      { Name: "RuleName", Value: Name },
    ]);
  });

  test("stays silent about workers that are merely full", () =>
    simulate({}, async (world) => {
      await world.worker({ queues: ["render"], concurrency: 1, activities: { resize: () => world.sleep("20m") } });
      await world.client().submitMany([job, job]);
      expect(await watchAlarms(world)(10)).toEqual([]);
      expect(world.events).toMatchObject([{ type: "DispatchParked", detail: { reason: "POLLERS_AT_CAPACITY" } }]);
      expect(pages(world)).toEqual([]);
    }));
});

test("every command that an alarm names is one that the command line has", () => {
  const descriptions = template.all("CloudWatch::Alarm").map(({ AlarmDescription }) => AlarmDescription);
  const lines = [...descriptions.join().matchAll(/`npx taskberth ([^`]+)`/g)].map(([, line]) => line);
  expect(lines).toContain("why");
  for (const line of lines) {
    let command = createProgram({});
    const words = line.split(" ");
    while (command?.commands.length > 0) {
      const name = words.shift();
      command = command.commands.find((each) => each.name() === name);
    }
    expect(command?.parseOptions(words).unknown, line).toEqual([]);
  }
});

test("the alarms on AWS's own metrics cover every function and every dead-letter queue", () => {
  const watched = (name) =>
    metricsOf(template.all("CloudWatch::Alarm").find(({ AlarmName }) => AlarmName === `taskberth-${name}`))
      .filter(({ Namespace }) => Namespace !== METRIC_NAMESPACE)
      .map(({ Namespace, MetricName, Dimensions }) => `${Namespace} ${MetricName} ${Dimensions[0].Value}`);
  const functions = template.all("Lambda::Function").flatMap(({ FunctionName }) => FunctionName ?? []);
  const deadLetters = template.all("SQS::Queue").flatMap((queue) => (queue.RedrivePolicy ? [] : queue.QueueName));
  expect(watched("function-errors")).toEqual(functions.map((name) => `AWS/Lambda Errors ${name}`));
  expect(watched("function-throttles")).toEqual(functions.map((name) => `AWS/Lambda Throttles ${name}`));
  expect(watched("dead-letters")).toEqual(
    deadLetters.map((name) => `AWS/SQS ApproximateNumberOfMessagesVisible ${name}`),
  );
});
