import { expect, it } from "vitest";
import { commandLine } from "../../support/cli.ts";
import { bareRuntime } from "./bare-runtime.ts";

const NUMBERS = Array.from({ length: 6500 }, (_, index) => index + 1);
const stdin = NUMBERS.join("\n");
const COMMAND = "submit q a --file - --id-prefix n";

/** A submit function that stores nothing, so that a file of several pages is cheap. */
async function accepting(mostTasks = Number.POSITIVE_INFINITY) {
  const sent = [];
  function submit({ op, args }) {
    if (op === "results") return { v: 1, ok: true, value: args.ids.map((id) => ({ status: "completed", result: id })) };
    if (op !== "submit") return { v: 1, ok: true, value: {} };
    sent.push(...args.tasks.map(({ id, input }) => [id, input]));
    const error = { code: "ACCESS_DENIED", message: "Denied.", retryable: false, details: {} };
    if (sent.length > mostTasks) return { v: 1, ok: false, error };
    return { v: 1, ok: true, value: args.tasks.map(({ id }) => ({ ok: true, id, created: true })) };
  }
  return { sent, taskberth: commandLine((await bareRuntime({ submit })).endpoint) };
}

it("submits a long file in order, and prints every result in order", async () => {
  const { sent, taskberth } = await accepting();
  const { status, stdout } = await taskberth(`${COMMAND} --wait --wait-timeout 5m`, { stdin });
  expect(sent).toEqual(NUMBERS.map((number) => [`n${number}`, number]));
  expect([status, stdout]).toEqual([0, NUMBERS.map((number) => `"n${number}"\n`).join("")]);
});

it("sends no more after a fault that the rest would meet, and accounts for every input", async () => {
  const { sent, taskberth } = await accepting(2500);
  const { status, json } = await taskberth(`${COMMAND} --json`, { stdin });
  expect(sent).toHaveLength(3000);
  expect([status, json.error.message]).toEqual([1, "4,000 of 6,500 inputs made no task."]);
  expect(json.error.details.tasks.map(({ id, error }) => id ?? error.code)).toEqual(
    NUMBERS.map((number) => (number <= 2500 ? `n${number}` : "ACCESS_DENIED")),
  );
});
