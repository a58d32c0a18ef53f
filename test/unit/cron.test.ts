import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parseConfig } from "../../shared/protocol/config.ts";
import { parseCron } from "../../shared/protocol/cron/expression.ts";
import { latestOccurrences, nextOccurrences } from "../../shared/protocol/cron/occurrences.ts";
import { previewSchedule, timetableOf } from "../../shared/protocol/cron/timetable.ts";
import { DAY, MINUTE } from "../../shared/protocol/limits.ts";
import fixture from "../fixtures/cron-cases.json" with { type: "json" };

const times = (cron, timeZone, after, count) =>
  previewSchedule({ cron, timeZone, after, count }).map((time) => time.replace(":00.000Z", ""));

describe("occurrences", () => {
  it.each(fixture.cases)("$cron in $tz after $after agrees with cronsim", ({ cron, tz, after, next }) => {
    expect(previewSchedule({ cron, timeZone: tz, after, count: 6 }).map(Date.parse)).toEqual(next.map(Date.parse));
  });

  it.each([
    ["a half-hour gap", "15 2 * * *", "Australia/Lord_Howe", "2027-10-02T00:00Z", "2027-10-02T15:30 2027-10-03T15:15"],
    [
      "a half-hour repeat",
      "45 1 * * *",
      "Australia/Lord_Howe",
      "2027-04-03T00:00Z",
      "2027-04-03T14:45 2027-04-04T15:15",
    ],
    ["a midnight gap", "@daily", "America/Havana", "2027-03-13T12:00Z", "2027-03-14T05:00 2027-03-15T04:00"],
    ["a midnight repeat", "@daily", "America/Havana", "2027-11-06T12:00Z", "2027-11-07T04:00 2027-11-08T05:00"],
    ["a missing day", "0 9 * * *", "Pacific/Apia", "2011-12-29T20:00Z", "2011-12-30T10:00 2011-12-30T19:00"],
    ["a yearly repeat", "*/60 1 7 11 *", "America/New_York", "2027-01-01T00:00Z", "2027-11-07T05:00 2027-11-07T06:00"],
    ["a century without 29 February", "0 0 29 2 */7", "UTC", "2088-03-01T00:00Z", "2128-02-29T00:00 2156-02-29T00:00"],
  ])("crosses %s", (_, cron, zone, after, expected) => {
    expect(times(cron, zone, after, 2)).toEqual(expected.split(" "));
  });

  it("does not depend on the host's zone or locale", () => {
    const request = { cron: "30 2 * * *", timeZone: "America/New_York", after: "2027-03-13T00:00Z" };
    const script = `import { previewSchedule } from "./shared/protocol/cron/timetable.ts";
      console.log(JSON.stringify(previewSchedule(${JSON.stringify(request)})));`;
    const env = { ...process.env, TZ: "Australia/Lord_Howe", LC_ALL: "fa_IR.UTF-8" };
    const output = execFileSync(process.execPath, ["--import=tsx", "--input-type=module", "-e", script], { env });
    expect(JSON.parse(output.toString())).toEqual(previewSchedule(request));
  });

  it.each(["* * * * *", "* * * 1 *"])("finds the latest of %s after a year without walking the year", (cron) => {
    const timetable = timetableOf({ cron, timeZone: "Europe/Riga" });
    let lookups = 0;
    const zone = (instant) => {
      lookups++;
      return timetable.zone(instant);
    };
    const until = Date.parse("2027-12-31T12:00:30Z");
    const last = Date.parse(cron === "* * * * *" ? "2027-12-31T12:00Z" : "2027-01-31T21:59Z");
    expect(latestOccurrences({ ...timetable, zone }, until - 365 * DAY, until, 2)).toEqual([last - MINUTE, last]);
    expect(lookups).toBeLessThan(2000);
  });
});

describe("expressions", () => {
  it.each([
    ["0 22-2 * * *", "hours", [0, 1, 2, 22, 23]],
    ["0 21-4/3 * * *", "hours", [0, 3, 21]],
    ["0 17/2 * * *", "hours", [17, 19, 21, 23]],
    ["10-40/15,05 * * * *", "minutes", [5, 10, 25, 40]],
    ["0 0 30-2 * *", "days", [1, 2, 30, 31]],
    ["0 0 * Nov-FEB *", "months", [1, 2, 11, 12]],
    ["0 0 ? * fri-Monday", "weekdays", [0, 1, 5, 6]],
    ["0 0 * * 5-7", "weekdays", [0, 5, 6]],
    ["0 0 * * 7-1", "weekdays", [0, 1]],
    ["0 0 * * 0-7", "weekdays", [0, 1, 2, 3, 4, 5, 6]],
    ["0 0 * * 6-3/2", "weekdays", [1, 3, 6]],
    ["0 0 */100,2-3 * 1", "days", [1, 2, 3]],
  ])("reads %s", (expression, field, values) => {
    expect(parseCron(expression)[field]).toEqual(values);
  });

  it.each([
    [" \t0  0\u00a0* *\t0\r\n", "@Weekly"],
    ["0 0 1 * ?", "@monthly"],
    ["0 0 1 jan *", "@yearly"],
    ["0 * ? * *", "@hourly"],
  ])("reads %j as %s", (expression, macro) => {
    expect(parseCron(expression)).toEqual(parseCron(macro));
  });

  const declare = (changes) => ({ name: "nightly", cron: "@daily", queue: "q", activity: "a", ...changes });

  it.each([
    [{ cron: "cron(0 12 * * ? *)" }, "cron is in EventBridge's dialect"],
    [{ cron: "rate(5 minutes)" }, "cron is in EventBridge's dialect"],
    [{ cron: "0 0 30 2 *" }, "cron can never fire: none of its months has a day 30"],
    [{ cron: "0 0 31 4,6 */2" }, "cron can never fire"],
    [{ cron: "* 2 8-14 3 */7", timeZone: "America/New_York" }, "cron can never fire: the clocks"],
    [{ cron: "0 0 0 * * *" }, "not 6; there is no field for seconds"],
    [{ cron: "" }, "not 0"],
    [{ cron: "60 * * * *" }, '"60" in its minute field, which takes 0 to 59'],
    [{ cron: "0 0 L * *" }, '"L" in its day of month field'],
    [{ cron: "0 0 * * 5#2" }, '"5#2" in its day of week field'],
    [{ cron: "? * * * *" }, '"?" in its minute field'],
    [{ cron: "1,,2 * * * *" }, '"" in its minute field'],
    [{ cron: "*/0 * * * *" }, "steps run from 1 to 60"],
    [{ cron: "*/90 * * * *" }, "steps run from 1 to 60"],
    [{ cron: "@reboot" }, "not one of the macros"],
    [{ timeZone: "Europe/Rigga" }, 'timeZone is not an IANA time zone; the nearest is "Europe/Riga"'],
    [{ timeZone: "New York" }, 'the nearest is "America/New_York"'],
    [{ timeZone: "BST" }, "not an IANA time zone"],
    [{ timeZone: "+02:00" }, "not an IANA time zone"],
    [{ catchUp: 60 }, "catchUp must be a duration with a unit"],
    [{ input: "x".repeat(300_000) }, "input cannot be stored"],
  ])("refuses a declaration, naming the cause (%#)", (changes, cause) => {
    expect(() => parseConfig({ schedules: [declare(changes)] })).toThrow(cause);
  });

  it("refuses a name twice in one namespace, and a queue that is not declared", () => {
    expect(() => parseConfig({ schedules: [declare(), declare()] })).toThrow("schedules[1].name is declared twice");
    expect(parseConfig({ schedules: [declare(), declare({ namespace: "other" })] }).schedules).toHaveLength(2);
    expect(() => parseConfig({ queues: [{ name: "qq" }], schedules: [declare()] })).toThrow('the nearest is "qq"');
  });

  it("answers any text with times or a refusal", () => {
    const piece = fc.constantFrom("*", "?", "/", "-", ",", "0", "1", "7", "31", "feb", "sun", "9".repeat(400), "\0");
    const field = fc.oneof(fc.constant("*"), fc.string({ unit: piece, minLength: 1, maxLength: 3 }));
    const fiveFields = fc.array(field, { minLength: 5, maxLength: 5 }).map((parts) => parts.join(" "));
    const zone = fc.oneof(fc.constant("Asia/Kolkata"), fc.string());
    const answers = (cron, timeZone) => {
      try {
        return times(cron, timeZone, "2027-01-01T00:00Z", 2).length === 2;
      } catch (error) {
        return error.code === "INVALID_REQUEST";
      }
    };
    fc.assert(fc.property(fc.oneof(fiveFields, fc.string()), zone, answers), { seed: 5, numRuns: 1000 });
  });
});

describe("against a daemon that looks at the clock every minute", () => {
  /** What the clocks show at each minute of the four days around a date, read without the code under test. */
  function clockReadings(timeZone, date) {
    const format = new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "short" });
    return Array.from({ length: 4 * 24 * 60 }, (_, minute) => {
      const instant = Date.parse(date) - 2 * DAY + minute * MINUTE;
      return { instant, shown: Date.parse(`${format.format(instant).replace(" ", "T")}Z`) };
    });
  }

  function daemon([minute, hour, day, month, weekday], readings) {
    const matches = (shown) => {
      const date = new Date(shown);
      if (!minute.has(date.getUTCMinutes()) || !hour.has(date.getUTCHours())) return false;
      const days = [day.has(date.getUTCDate()), weekday.has(date.getUTCDay())];
      return month.has(date.getUTCMonth() + 1) && (day.star || weekday.star ? days.every(Boolean) : days.some(Boolean));
    };
    const fired = [];
    let handled = readings[0].shown;
    for (const { instant, shown } of readings.slice(1)) {
      let fixedTimeDue = false;
      for (; handled < shown; handled += MINUTE) fixedTimeDue ||= matches(handled + MINUTE);
      if (minute.star || hour.star ? matches(shown) : fixedTimeDue) fired.push(instant);
    }
    return fired;
  }

  /** A field's text with its meaning, made side by side so that the reference needs no parser. */
  function field(min, max, likely = []) {
    const size = max - min + 1;
    const value = fc.oneof(fc.integer({ min, max }), ...likely.map((each) => fc.constant(each)));
    const ahead = (from, to) => (to - from + size) % size;
    const step = fc.integer({ min: 1, max: 5 });
    const term = fc.oneof(
      fc.constant({ text: "*", has: () => true }),
      step.map((by) => ({ text: `*/${by}`, has: (n) => (n - min) % by === 0 })),
      value.map((only) => ({ text: `${only}`, has: (n) => n === only })),
      fc.tuple(value, value, step).map(([from, to, by]) => ({
        text: `${from}-${to}/${by}`,
        has: (n) => ahead(from, n) <= ahead(from, to) && ahead(from, n) % by === 0,
      })),
    );
    return fc.array(term, { minLength: 1, maxLength: 2 }).map((terms) => ({
      text: terms.map(({ text }) => text).join(","),
      star: terms[0].text.startsWith("*"),
      has: (n) => terms.some(({ has }) => has(n)),
    }));
  }

  const every = fc.constant({ text: "*", star: true, has: () => true });
  const expression = fc.tuple(
    field(0, 59, [0, 30]),
    field(0, 23, [0, 1, 2, 3, 23]),
    fc.oneof(every, field(1, 31)).filter((days) => Array.from({ length: 29 }).some((_, day) => days.has(day + 1))),
    fc.oneof(every, every, field(1, 12)),
    fc.oneof(every, field(0, 6)),
  );

  it.each([
    ["America/New_York", "2027-03-14"],
    ["America/New_York", "2027-11-07"],
    ["Australia/Lord_Howe", "2027-04-04"],
    ["Australia/Lord_Howe", "2027-10-03"],
    ["America/Havana", "2027-03-14"],
    ["America/Havana", "2027-11-07"],
    ["America/Santiago", "2027-04-04"],
    ["America/Nuuk", "2027-03-28"],
    ["Antarctica/Troll", "2027-10-31"],
    ["Pacific/Chatham", "2027-09-26"],
    ["Pacific/Apia", "2011-12-30"],
  ])("fires at the same times as the clocks change in %s on %s", (timeZone, date) => {
    const readings = clockReadings(timeZone, date);
    expect(new Set(readings.map(({ instant, shown }) => shown - instant)).size).toBe(2);
    const [start, end] = [readings[0].instant, readings.at(-1).instant];
    const agrees = (fields, after) => {
      const timetable = timetableOf({ cron: fields.map(({ text }) => text).join(" "), timeZone });
      const expected = daemon(fields, readings).filter((instant) => instant > after);
      const found = nextOccurrences(timetable, after, Math.min(expected.length + 1, 150));
      expect(found.filter((instant) => instant <= end)).toEqual(expected.slice(0, 150));
      expect(latestOccurrences(timetable, after, end, 3)).toEqual(expected.slice(-3));
    };
    const after = fc.nat(60 * 60 * 2).map((halfMinutes) => start + (halfMinutes * MINUTE) / 2);
    const nearChange = fc.integer({ min: -300, max: 300 }).map((halfMinutes) => {
      const change = readings.find(({ instant, shown }) => shown - instant !== readings[0].shown - start);
      return change.instant + (halfMinutes * MINUTE) / 2;
    });
    fc.assert(fc.property(expression, fc.oneof(after, nearChange), agrees), {
      seed: Date.parse(date) / DAY,
      numRuns: 60,
    });
  });
});
