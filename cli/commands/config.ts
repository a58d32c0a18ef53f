import { readConfigFile } from "../../shared/files/config-file.ts";
import { parseConfig } from "../../shared/protocol/config.ts";
import { previewSchedule } from "../../shared/protocol/cron/timetable.ts";
import { formatDuration } from "../../shared/protocol/duration.ts";
import { DEFAULT_NAMESPACE } from "../../shared/protocol/operation.ts";
import { asWritten, configJsonSchema } from "../config/schema.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { record, table } from "../output/table.ts";
import { safeJson } from "../output/text.ts";
import { section } from "../output/views.ts";
import { count, perSecond } from "../output/words.ts";

export async function check({ terminal }: Invocation, file: string): Promise<void> {
  const { $schema: _, ...config } = parseConfig(readConfigFile(file));
  const { queues, schedules } = config;
  const queueRows = table(queues, {
    QUEUE: qualifiedName,
    POLICY: ({ policy }) => policy,
    "FAILS UNSERVED AFTER": ({ availabilityTimeout: ms }) => (ms === undefined ? "never" : formatDuration(ms)),
    "PAGES AFTER": ({ unservedAlarmAfter }) => formatDuration(unservedAlarmAfter),
    LIMIT: ({ rateLimit }) => rateLimit && `${perSecond(rateLimit.perSecond)}, burst ${rateLimit.burst}`,
    PARTITIONS: ({ partitions }) => partitions,
  });
  const scheduleRows = table(schedules, {
    SCHEDULE: qualifiedName,
    CRON: ({ cron }) => cron,
    ZONE: ({ timeZone }) => timeZone,
    QUEUE: ({ queue }) => queue,
    ACTIVITY: ({ activity }) => activity,
    NEXT: ({ enabled, cron, timeZone }) =>
      enabled ? previewSchedule({ cron, timeZone, after: new Date(), count: 1 }) : "disabled",
  });
  terminal.answer(asWritten(config), [
    `${file} is valid: ${count(queues.length, "queue")} and ${count(schedules.length, "schedule")}.`,
    "",
    ...record({
      "Worker lease": formatDuration(config.workerLease),
      Retention: `${formatDuration(config.retention)}, and ${formatDuration(config.failedRetention)} for failed tasks`,
    }),
    ...section("Queues", queues, queueRows),
    ...section("Schedules", schedules, scheduleRows),
  ]);
}

export async function schema({ terminal }: Invocation): Promise<void> {
  const generated = configJsonSchema();
  terminal.answer(generated, safeJson(generated).split("\n"));
}

function qualifiedName({ namespace, name }: { namespace: string; name: string }): string {
  return namespace === DEFAULT_NAMESPACE ? name : `${name} (in ${namespace})`;
}
