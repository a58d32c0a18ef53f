import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parseConfig } from "../../shared/protocol/config.ts";
import { previewSchedule } from "../../shared/protocol/cron/timetable.ts";
import { formatDuration, parseDuration } from "../../shared/protocol/duration.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { anyJson, corrupted, misspelt } from "../support/corruption.ts";

const runs = (numRuns) => ({ seed: Number(process.env.SEED ?? 1), numRuns });

/** What `parse` gives, or undefined after checking that its refusal is one that a user can read. */
function unlessRefused(parse) {
  try {
    return parse();
  } catch (error) {
    if (!(error instanceof TaskberthError)) throw error;
    expect(error.code).toBe("INVALID_REQUEST");
    expect(error.message).toMatch(/^Invalid \w+: [^\p{Cc}]{5,1000}$/u);
    expect(error.message).not.toMatch(/\[object |Invalid input/);
    return undefined;
  }
}

describe("the duration parser", () => {
  const UNITS = {
    ms: 1,
    s: 1000,
    sec: 1000,
    m: 60_000,
    minutes: 60_000,
    h: 3_600_000,
    Hours: 3_600_000,
    d: 86_400_000,
  };

  it("adds up any amounts in any units, however they are spaced", () => {
    const part = fc.tuple(fc.nat(99_999), fc.constantFrom("", " "), fc.constantFrom(...Object.keys(UNITS)));
    const property = fc.property(
      fc.array(part, { minLength: 1, maxLength: 4 }),
      fc.constantFrom("", " "),
      (parts, gap) => {
        const total = parts.reduce((sum, [amount, , unit]) => sum + amount * UNITS[unit], 0);
        expect(parseDuration(parts.map((pieces) => pieces.join("")).join(gap))).toBe(total);
      },
    );
    fc.assert(property, runs(500));
  });

  it("refuses any other text, or reads it as whole milliseconds that survive a round trip", () => {
    const text = misspelt(["30s", "1.5 hours", "1h30m", "7 days"], ["-", "e9", ".", "9".repeat(9), "M", "\n", "٣"]);
    const property = fc.property(fc.oneof(text, fc.string({ unit: "binary" })), (written) => {
      const ms = parseDuration(written);
      if (ms === undefined) return;
      expect(written).toMatch(/^[\s\d.a-z]+$/i);
      expect(Number.isInteger(ms) && ms >= 0).toBe(true);
      if (Number.isSafeInteger(ms)) expect(parseDuration(formatDuration(ms))).toBe(ms);
    });
    fc.assert(property, runs(3000));
  });
});

describe("the configuration parser", () => {
  const options = { node: "n", priority: 2, fairnessKey: "k", fairnessWeight: 2, timeout: "3h", retry: { factor: 2 } };
  const VALID = {
    workerLease: "30s",
    retention: "7d",
    failedRetention: "30d",
    queues: [
      { name: "a", availabilityTimeout: "5m", rateLimit: { perSecond: 1, burst: 2 }, partitions: 2, defaults: options },
      { name: "b", namespace: "n", policy: "durable_pending", unservedAlarmAfter: "2m", taskEvents: true },
    ],
    schedules: [{ name: "s", cron: "30 2 * * *", timeZone: "Europe/Riga", queue: "a", activity: "x", input: { n: 1 } }],
  };

  it("refuses any value clearly, or understands it in a form that survives the way to Lambda as JSON", () => {
    expect(parseConfig(VALID).queues).toHaveLength(2);
    const property = fc.property(fc.oneof({ weight: 9, arbitrary: corrupted(VALID) }, anyJson), (written) => {
      const config = unlessRefused(() => parseConfig(written));
      if (!config) return;
      expect(JSON.parse(JSON.stringify(config))).toEqual(config);
      expect(config.workerLease).toBeGreaterThanOrEqual(2000);
      expect(config.queues.map(({ name }) => name)).toEqual((written.queues ?? []).map(({ name }) => name));
    });
    fc.assert(property, runs(2000));
  });
});

describe("the cron parser", () => {
  it("refuses any expression and zone clearly, or gives rising times after the start", () => {
    const cron = misspelt(
      ["*/15 22-2 * * MON-FRI", "0 0 29 2 *", "10-40/5 8/2 1,15 jan ?", "@daily", "30 2 31 * 0"],
      [..."*/-,?@ 0L#", "99", "9".repeat(400), "sun", "cron("],
    );
    const zone = fc.oneof(fc.constantFrom("UTC", "Australia/Lord_Howe"), misspelt(["Europe/Riga"], ["/", "+"]));
    const after = "2027-03-27T00:00:00.000Z";
    const property = fc.property(fc.oneof({ weight: 9, arbitrary: cron }, anyJson), zone, (cron, timeZone) => {
      const times = unlessRefused(() => previewSchedule({ cron, timeZone, after, count: 3 }));
      if (!times) return;
      expect(times).toHaveLength(3);
      expect([after, ...times]).toEqual([...new Set([after, ...times])].sort());
    });
    fc.assert(property, runs(1500));
  });
});
