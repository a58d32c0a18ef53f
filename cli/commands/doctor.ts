import { parseDuration } from "../../shared/protocol/duration.ts";
import { asTaskberthError, type ErrorData } from "../../shared/protocol/errors.ts";
import { CHECKS, type Examination, examine } from "../doctor/checks.ts";
import type { Caveat } from "../doctor/paging.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { Failure } from "../output/failure.ts";
import { dim, type Text } from "../output/text.ts";
import { atLevel } from "../output/views.ts";
import { count } from "../output/words.ts";

type Outcome = { check: string; title: string } & (
  | { status: "ok"; detail: string }
  | Caveat
  | { status: "failed"; error: ErrorData }
);

export async function doctor(cli: Invocation, flags: { timeout: string; role?: string[] }): Promise<void> {
  const { terminal } = cli;
  const chosen = CHECKS.filter(({ roles }) => roles.every((role) => flags.role?.includes(role) ?? true));
  const examination = examine(cli.target, parseDuration(flags.timeout) ?? 0);
  const outcomes: Outcome[] = [];
  try {
    for (const check of chosen) {
      terminal.progress(`Checking: ${check.title}…`);
      outcomes.push(await carryOut(check, examination, outcomes));
    }
  } finally {
    await examination.close();
  }

  const lines = outcomes.flatMap(view);
  const errors = outcomes.flatMap((outcome) => (outcome.status === "failed" ? outcome.error : []));
  const [first] = errors;
  if (!first) return terminal.answer({ checks: outcomes }, [...lines, "", verdictWithoutFailure(outcomes)]);

  const denied = errors.filter(({ code }) => code === "ACCESS_DENIED");
  const missing = [...new Set(denied.map(({ details }) => `${details.permission} on ${details.resource}`))];
  const advice =
    missing.length > 0 ? ` Missing: ${missing.join("; ")}. To check one role's needs alone, pass --role.` : "";
  if (!terminal.json) terminal.answer(null, [...lines, ""]);
  const message = `${errors.length} of ${count(outcomes.length, "check")} failed.${advice}`;
  throw new Failure({ code: first.code, message, details: { checks: outcomes, missing } });
}

async function carryOut(
  { id: check, title, after, run }: (typeof CHECKS)[number],
  examination: Examination,
  earlier: Outcome[],
): Promise<Outcome> {
  const unmet = earlier.find((outcome) => after.includes(outcome.check) && outcome.status !== "ok");
  if (unmet) return { check, title, status: "skipped", detail: `needs: ${unmet.title}` };
  try {
    const found = await run(examination);
    return typeof found === "string" ? { check, title, status: "ok", detail: found } : { check, title, ...found };
  } catch (error) {
    return { check, title, status: "failed", error: asTaskberthError(error).toJSON() };
  }
}

function verdictWithoutFailure(outcomes: Outcome[]): string {
  if (outcomes.some(({ status }) => status === "warning")) return "No check failed, but see the warning.";
  const skipped = outcomes.filter(({ status }) => status === "skipped").length;
  if (skipped === 0) return "Every check passed.";
  return `${count(outcomes.length - skipped, "check")} passed, and ${skipped} could not be made.`;
}

function view(outcome: Outcome): Text[] {
  if (outcome.status === "failed") {
    const lines = outcome.error.message.split("\n").map((line) => `         ${line}`);
    return [[atLevel("failed", "FAILED   "), outcome.title], ...lines];
  }
  const labels = { ok: atLevel("fine", "ok       "), warning: atLevel("slow", "warning  "), skipped: dim("skipped  ") };
  return [[labels[outcome.status], outcome.title, dim(` (${outcome.detail})`)]];
}
