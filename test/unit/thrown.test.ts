import { expect, it } from "vitest";
import { gist } from "../../cli/output/causes.ts";
import { describeThrown } from "../../sdk/worker/thrown.ts";

const refused = (address) => Object.assign(new Error(`connect ECONNREFUSED ${address}`), { code: "ECONNREFUSED" });
class QuotaError extends Error {}

it.each([
  [
    new AggregateError([refused("::1"), refused("127.0.0.1")]),
    "connect ECONNREFUSED ::1; connect ECONNREFUSED 127.0.0.1",
  ],
  [new Error("", { cause: "disk full" }), "disk full"],
  [Object.assign(new QuotaError(), { status: 429 }), "QuotaError. With: status=429"],
])("gives an error with no message one that tells it apart (%#)", (error, message) => {
  expect(describeThrown(error).message).toBe(message);
});

it("keeps fields, causes and members, which the command line shows without the frames", () => {
  const error = new TypeError("fetch failed", { cause: new AggregateError([refused("::1"), { status: 503 }], "all") });
  const { message, stack } = describeThrown(error);
  expect(stack).toMatch(/^TypeError: fetch failed\n {4}at .*thrown.test.ts/);
  expect(gist({ message, details: { stack } })).toBe(
    "fetch failed (Caused by: AggregateError: all; Including: Error: connect ECONNREFUSED ::1; " +
      "With: code='ECONNREFUSED'; Including: { status: 503 })",
  );
});

it("leaves out the objects that an error holds, such as a request with its credentials", () => {
  const error = Object.assign(new Error("denied"), { status: 403, config: { headers: { authorization: "secret" } } });
  expect(describeThrown(error).stack).toContain("With: status=403\n");
});

it("keeps the root of a long chain within the limit, and ends at a cycle", () => {
  const root = new Error("the root");
  let error = root;
  for (let n = 0; n < 50; n++) error = new Error("x".repeat(10_000), { cause: error });
  root.cause = error;
  const { stack } = describeThrown(error);
  expect(stack.length).toBeLessThanOrEqual(4000);
  expect(stack).toMatch(/Caused by: Error: the root[\s\S]*43 more errors/);
});
