import { CfnParameter, Duration, Stack } from "aws-cdk-lib";
import { ContainerImage } from "aws-cdk-lib/aws-ecs";
import { beforeAll, describe, expect, test } from "vitest";
import { Taskberth } from "../../infra/index.ts";
import { newService } from "../deploy/fleet.ts";
import { allows, arn, deployed, ENV, useStacks } from "../deploy/template.ts";

const { newStack } = useStacks();

/** The metric math that the alarms use is also JavaScript, given its two functions. */
const evaluate = (expression: string, demand: number): number =>
  new Function("demand", "CEIL", "IF", `return ${expression}`)(demand, Math.ceil, (holds, a, b) => (holds ? a : b));

/**
 * A model of CloudWatch and Application Auto Scaling, after their guides. Each minute an alarm takes the statistic of
 * a sliding period, and while it is firing it invokes its policy. The result is the desired count after each minute.
 */
function desiredCounts(template, service: string, demands: (number | undefined)[], initial = 1): number[] {
  const target = template.all("ApplicationAutoScaling::ScalableTarget").find(({ id }) => id.startsWith(service));
  const policies = template.all("ApplicationAutoScaling::ScalingPolicy");
  const alarms = template.all("CloudWatch::Alarm").filter(({ id }) => id.startsWith(service));
  const sizeFrom = (alarm, minute: number): number[] => {
    const { Period, Stat } = alarm.Metrics.find(({ Id }) => Id === "demand").MetricStat;
    expect([Stat, alarm.ComparisonOperator, alarm.EvaluationPeriods]).toEqual(["Maximum", "GreaterThanThreshold", 1]);
    const seen = demands.slice(Math.max(0, minute + 1 - Period / 60), minute + 1).filter((each) => each !== undefined);
    if (seen.length === 0) {
      expect(alarm.TreatMissingData).toBe("notBreaching");
      return [];
    }
    const breach = evaluate(alarm.Metrics[0].Expression, Math.max(...seen)) - alarm.Threshold;
    if (breach <= 0) return [];
    const policy = policies.find(({ id }) => alarm.AlarmActions.includes(id));
    const { AdjustmentType, Cooldown, StepAdjustments } = policy.StepScalingPolicyConfiguration;
    expect([policy.ScalingTargetId, AdjustmentType, Cooldown]).toEqual([target.id, "ExactCapacity", 0]);
    return StepAdjustments.filter(
      (step) => breach >= step.MetricIntervalLowerBound && breach < (step.MetricIntervalUpperBound ?? Infinity),
    ).map((step) => step.ScalingAdjustment);
  };

  let desired = initial;
  return demands.map((_, minute) => {
    const sizes = alarms.flatMap((alarm) => sizeFrom(alarm, minute));
    // Two policies that acted at once would undo each other.
    expect(sizes.length).toBeLessThanOrEqual(1);
    desired = Math.max(target.MinCapacity, Math.min(target.MaxCapacity, sizes[0] ?? desired));
    return desired;
  });
}

describe("scaleFleet", () => {
  const prompt = { queue: "render", scaleInAfter: Duration.minutes(1) };
  const FLEETS = {
    Usual: { queue: "render", slotsPerWorker: 4, maxWorkers: 20 },
    Single: { ...prompt, slotsPerWorker: 1, maxWorkers: 1 },
    Pairs: { ...prompt, slotsPerWorker: 2, maxWorkers: 19 },
    Wide: { ...prompt, slotsPerWorker: 3, maxWorkers: 65 },
    Warm: { ...prompt, slotsPerWorker: 4, minWorkers: 2, maxWorkers: 5 },
    Huge: { ...prompt, slotsPerWorker: 1, maxWorkers: 2000 },
  };
  let template: ReturnType<typeof deployed>;
  beforeAll(() => {
    const stack = newStack();
    const taskberth = new Taskberth(stack, "Tasks", { config: { queues: [{ name: "render" }] } });
    for (const [id, options] of Object.entries(FLEETS)) {
      const service = newService(stack, id);
      taskberth.scaleFleet(service, options);
      service.taskDefinition.addContainer("late", {
        image: ContainerImage.fromRegistry("example/late"),
        environment: { TASKBERTH_DEPLOYMENT: "another" },
        stopTimeout: Duration.seconds(10),
      });
    }
    newService(stack, "Unscaled");
    template = deployed(stack);
  });

  test.each(["Single", "Pairs", "Wide", "Warm"])("sizes %s by its demand, rising and falling", (id) => {
    const { slotsPerWorker, maxWorkers, minWorkers = 0 } = FLEETS[id];
    const rising = Array.from({ length: slotsPerWorker * (maxWorkers + 2) }, (_, demand) => demand);
    const demands = [...rising, 1_000_000, ...rising.toReversed(), 1_000_000, 0];
    const wanted = demands.map((each) => Math.max(minWorkers, Math.min(maxWorkers, Math.ceil(each / slotsPerWorker))));
    expect(desiredCounts(template, id, demands)).toEqual(wanted);
  });

  test("keeps five workers of two slots when demand goes from 10 to 9", () => {
    expect(desiredCounts(template, "Pairs", [10, 9, 8])).toEqual([5, 5, 4]);
  });

  test("grows at once, and shrinks only after five minutes of lower demand", () => {
    const demands = [0, 1, 80, 0, 0, 9, 0, 0, 0, 0, 0];
    expect(desiredCounts(template, "Usual", demands)).toEqual([0, 1, 20, 20, 20, 20, 20, 3, 3, 3, 0]);
  });

  test("keeps its size while the metric is missing", () => {
    expect(desiredCounts(template, "Wide", [90, undefined, undefined, 3])).toEqual([30, 30, 30, 1]);
  });

  test("rounds a fleet of thousands up to its next step", () => {
    const demands = [0, 1, 3, 4, 1000, 1998, 1999, 5000, 0];
    expect(desiredCounts(template, "Huge", demands)).toEqual([0, 3, 3, 6, 1002, 1998, 2000, 2000, 0]);
  });

  test("stays within the quotas and the rules of step scaling", () => {
    const policies = template.all("ApplicationAutoScaling::ScalingPolicy");
    expect(policies.filter(({ id }) => id.startsWith("Huge")).length).toBeLessThanOrEqual(50);
    for (const { StepScalingPolicyConfiguration } of policies) {
      const steps = StepScalingPolicyConfiguration.StepAdjustments;
      expect(steps.length).toBeLessThanOrEqual(20);
      const lowerBounds = steps.map((step) => step.MetricIntervalLowerBound);
      expect(steps.map((step) => step.MetricIntervalUpperBound)).toEqual([...lowerBounds.slice(1), undefined]);
    }
  });

  test("watches the queue's demand, and turns that metric on", () => {
    const alarm = template.all("CloudWatch::Alarm").find(({ id }) => id.startsWith("Usual"));
    expect(alarm.Metrics[1].MetricStat.Metric).toEqual({
      Namespace: "Taskberth",
      MetricName: "Demand",
      Dimensions: [
        { Name: "Deployment", Value: "taskberth" },
        { Name: "Namespace", Value: "default" },
        { Name: "Queue", Value: "render" },
      ],
    });
    const { TASKBERTH_DEMAND_QUEUES } = template.lambda("taskberth-expiry").Environment.Variables;
    expect(JSON.parse(TASKBERTH_DEMAND_QUEUES)).toEqual([["default", "render"]]);
  });

  test("lets the workers work, and protect the tasks of their own cluster alone", () => {
    const policy = template.policyOf("UsualTaskTaskRole");
    const taskOf = (service) => {
      const cluster = template.all("ECS::Cluster").find(({ id }) => id.startsWith(service));
      return arn("ecs", `task/${cluster.id}/0123abcd`);
    };
    expect(allows(policy, "lambda:InvokeFunction", arn("lambda", "function:taskberth-census"))).toBe(true);
    expect(allows(policy, "ecs:UpdateTaskProtection", taskOf("Usual"))).toBe(true);
    expect(allows(policy, "ecs:UpdateTaskProtection", taskOf("Unscaled"))).toBe(false);
  });

  test("gives every container of the service its settings, unless it has its own, and no other container", () => {
    const settings = (service) =>
      template
        .all("ECS::TaskDefinition")
        .find(({ id }) => id.startsWith(service))
        .ContainerDefinitions.map(({ Environment = [], StopTimeout }) => ({
          ...Object.fromEntries(Environment.map(({ Name, Value }) => [Name, Value])),
          StopTimeout,
        }));
    const told = { TASKBERTH_ECS_PROTECTION: "true", TASKBERTH_ECS_FLEET: expect.stringMatching(/^\w{12}$/) };
    expect(settings("Usual")).toEqual([
      { ...told, TASKBERTH_DEPLOYMENT: "taskberth", StopTimeout: 120 },
      { ...told, TASKBERTH_DEPLOYMENT: "another", StopTimeout: 10 },
    ]);
    expect(settings("Usual")[0].TASKBERTH_ECS_FLEET).not.toBe(settings("Wide")[0].TASKBERTH_ECS_FLEET);
    expect(settings("Unscaled")).toEqual([{}]);
  });

  test("makes the service once workers can register, and its policies one after another", () => {
    const service = template.all("ECS::Service").find(({ id }) => id.startsWith("Usual"));
    expect(service.DependsOn).toContain(template.lambda("taskberth-census").id);

    const policies = template.all("ApplicationAutoScaling::ScalingPolicy").filter(({ id }) => id.startsWith("Wide"));
    const ids = policies.map(({ id }) => id);
    const waitsFor = policies.map(({ DependsOn = [] }) => DependsOn.filter((other) => ids.includes(other)));
    expect(waitsFor).toEqual([[], [ids[0]], [ids[1]], [ids[2]]]);
  });
});

describe("a fleet's definition", () => {
  const fleet = { queue: "render", slotsPerWorker: 4, maxWorkers: 20 };
  let stack: Stack;
  let taskberth: Taskberth;
  let service: ReturnType<typeof newService>;
  beforeAll(() => {
    stack = newStack();
    taskberth = new Taskberth(stack, "Tasks", { config: { queues: [{ name: "render" }] } });
    service = newService(stack);
  });

  test.each([
    [{ queue: "rendr" }, /"rendr" is not a declared queue; the nearest is "render"/],
    [{ namespace: "media" }, /the namespace "media" has none/],
    [{ slotsPerWorker: 0 }, /slotsPerWorker must be a whole number from 1 to 1000/],
    [{ maxWorkers: undefined }, /maxWorkers/],
    [{ minWorkers: 21 }, /minWorkers must not be above maxWorkers/],
    [{ scaleInAfter: Duration.seconds(90) }, /scaleInAfter must be a CDK Duration of 1 to 60 whole minutes/],
    [{ scaleInAfter: "5m" }, /scaleInAfter must be a CDK Duration/],
    [{ maxWorker: 3 }, /the nearest is "maxWorkers"/],
  ])("is refused at synthesis with %j", (change, message) => {
    expect(() => taskberth.scaleFleet(service, { ...fleet, ...change })).toThrow(message);
  });

  test("is refused with a token, or with something other than a service", () => {
    const maxWorkers = new CfnParameter(stack, "Most", { type: "Number" }).valueAsNumber;
    expect(() => taskberth.scaleFleet(service, { ...fleet, maxWorkers })).toThrow(/maxWorkers is a CDK token/);
    expect(() => taskberth.scaleFleet(service.taskDefinition, fleet)).toThrow(/must be an ECS service/);
  });

  test("may name any queue where none is declared, and needs no export from the deployment's stack", () => {
    const own = newStack();
    const other = new Stack(own.node.scope, "Fleet", { env: ENV });
    new Taskberth(own, "Tasks").scaleFleet(newService(other), { ...fleet, queue: "anything" });
    expect(deployed(other).all("ApplicationAutoScaling::ScalingPolicy")).toHaveLength(2);
    expect(other.dependencies).toEqual([]);
  });
});
