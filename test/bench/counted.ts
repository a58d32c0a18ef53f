// The sections whose figures are counts, and so the same on every machine.
import { App, Stack } from "aws-cdk-lib";
import { Template } from "aws-cdk-lib/assertions";
import { Taskberth } from "../../infra/index.ts";
import { bundleFunctions } from "../../scripts/bundle.ts";
import { QUEUES } from "../../shared/platform.ts";
import { WIRING } from "../../shared/wiring.ts";
import type { Ledger } from "./meter.ts";
import { dollars, HOURS_A_MONTH, MONTHLY_PRICES, PRICES, perMillion, SCHEDULER_TICK_PRICE } from "./prices.ts";
import { atMost, breakdown, type Findings, money, percent, ratio } from "./report.ts";
import { atRest, bySyncMatch, throughBacklog } from "./scenarios.ts";
import { median } from "./workload.ts";

const TASKS = 2000;
/** An event source keeps five long polls of 20 s open. */
const IDLE_POLLS_AN_HOUR = 5 * 180;

type Metered = { ledger: Ledger; tasks: number };
const perTask = (title: string, { ledger, tasks }: Metered) => breakdown(title, ledger, tasks, 1e6 / tasks);

export async function cost(): Promise<Findings> {
  const backlog = await throughBacklog({ tasks: TASKS });
  const sync = await bySyncMatch(300);
  const variants = {
    "with the workers already running": await throughBacklog({ tasks: TASKS, workersFirst: true }),
    "with every result fetched": await throughBacklog({ tasks: TASKS, fetchResults: true }),
    "with handlers that take 0 to 2 s": await throughBacklog({ tasks: TASKS, handlerMs: 2000 }),
  };
  const rows = [
    atMost("a million tasks, `submitMany` through a backlog", perMillion(backlog), 5, money),
    ...Object.entries(variants).map(([how, run]) => ({ measure: `the same, ${how}`, result: money(perMillion(run)) })),
    atMost("a million tasks, one at a time by sync match", perMillion(sync), 8, money),
    atMost("DynamoDB and SQS requests a task, through a backlog", backlog.ledger.total.requests / TASKS, 4.5),
    atMost(
      "AWS calls in series from `submit` to the handler",
      Math.max(...sync.samples.map(({ series }) => series)),
      5,
    ),
    { measure: "their time, median", result: `${median(sync.samples.map(({ latencyMs }) => latencyMs))} ms` },
  ];
  const all = { backlog, "sync match": sync, ...variants };
  return {
    tables: [rows],
    details: Object.entries(all).map(([name, run]) => perTask(`a task: ${name}`, run)),
  };
}

export async function scale(): Promise<Findings> {
  const base = await throughBacklog({ tasks: TASKS });
  const deep = await throughBacklog({ tasks: 10 * TASKS });
  const wide = await throughBacklog({ tasks: 3 * TASKS, workers: 20 });
  const live = await throughBacklog({ tasks: 3 * TASKS, workers: 20, workersFirst: true });
  const lost = ({ ledger }: Metered) => ledger.total.lostWrites / ledger.total.conditionalWrites;
  const rows = [
    atMost("cost a task at 10 times the backlog (20,000)", perMillion(deep) / perMillion(base), 1.2, ratio),
    atMost("cost a task at 10 times the workers (20)", perMillion(wide) / perMillion(base), 1.2, ratio),
    atMost("conditional writes lost, 20 workers", lost(wide), 0.1, percent),
    atMost("the same, while tasks are being submitted", lost(live), 0.1, percent),
  ];
  const all = { "20 workers": wide, "20 workers, live": live };
  return { tables: [rows], details: Object.entries(all).map(([name, run]) => perTask(`a task: ${name}`, run)) };
}

/** An alarm is billed for each metric that it reads. */
async function alarmMetrics(): Promise<number> {
  await bundleFunctions();
  const stack = new Stack(new App());
  new Taskberth(stack, "Taskberth", {});
  const alarms = Object.values(Template.fromStack(stack).findResources("AWS::CloudWatch::Alarm"));
  return alarms.reduce(
    (sum, { Properties }) => sum + (Properties.Metrics?.filter((one) => one.MetricStat).length ?? 1),
    0,
  );
}

export async function idle(): Promise<Findings> {
  const [empty, one, three] = [await atRest({}), await atRest({ workers: 1 }), await atRest({ workers: 3 })];
  const monthly = ({ ledger }: { ledger: Ledger }) => dollars(ledger.total) * HOURS_A_MONTH;
  const alarmed = await alarmMetrics();
  const ticking = Object.values(WIRING).filter(({ ticks }) => ticks).length;
  const parts = {
    "sweeps and ticks": monthly(empty) + ticking * 60 * HOURS_A_MONTH * SCHEDULER_TICK_PRICE,
    "the event sources' empty polls": QUEUES.length * IDLE_POLLS_AN_HOUR * HOURS_A_MONTH * PRICES.sqsRequests,
    [`${empty.metrics} metrics`]: empty.metrics * MONTHLY_PRICES.metric,
    [`${alarmed} metrics read by alarms`]: alarmed * MONTHLY_PRICES.alarmMetric,
  };
  const first = monthly(one) - monthly(empty) + (one.metrics - empty.metrics) * MONTHLY_PRICES.metric;
  const rows = [
    atMost(
      "an idle deployment, a month",
      Object.values(parts).reduce((sum, part) => sum + part),
      5,
      money,
    ),
    ...Object.entries(parts).map(([part, value]) => ({ measure: `of which ${part}`, result: money(value) })),
    atMost("each further idle worker, a month", (monthly(three) - monthly(one)) / 2, 1.25, money),
    atMost("the first, with any metrics that it brings", first, 1.25, money),
  ];
  const details = Object.entries({ "no worker": empty, "one worker": one }).map(([name, { ledger }]) =>
    breakdown(`an hour (dollars a month): ${name}`, ledger, 1, HOURS_A_MONTH),
  );
  return { tables: [rows], details };
}

export async function holding(): Promise<Findings> {
  const [few, many] = [await atRest({ parked: 100 }), await atRest({ parked: 100_000 })];
  const rows = Object.entries({ requests: "requests", writeUnits: "write units", readUnits: "read units" }).map(
    ([what, name]) =>
      atMost(
        `${name} in an hour with 100,000 parked, against 100`,
        many.ledger.total[what] / few.ledger.total[what],
        1.2,
        ratio,
      ),
  );
  const details = Object.entries({ "100": few, "100,000": many }).map(([name, { ledger }]) =>
    breakdown(`an hour (dollars a month): ${name} parked`, ledger, 1, HOURS_A_MONTH),
  );
  return { tables: [rows], details };
}
