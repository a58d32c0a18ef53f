import { SendMessageCommand } from "@aws-sdk/client-sqs";
import { describe, expect, it } from "vitest";
import { simulate } from "../../support/world/index.ts";
import { bytes, expectSame, invoke, job, PACKED, serve } from "./scene.ts";

const TEXT = '{"9":2.0,"1":[1e16,-0.0,"é"]}';
const exact = { $payload: { json: TEXT } };

/** The inputs of the assignments that have been sent, as they travelled. */
const inputsSent = (world) =>
  world.calls
    .filter(({ operation, subject }) => operation === "SendMessage" && subject.includes("_inbox_"))
    .flatMap(({ request }) => JSON.parse(request.MessageBody).assignments ?? [])
    .map(({ input }) => input);

function sendToIntake(world, MessageBody: string) {
  const command = new SendMessageCommand({ QueueUrl: world.resources.queueUrls.intake, MessageBody });
  return world.awsClient("sqs", world.spawn("producer")).send(command);
}

describe("JSON text", () => {
  it("reaches a worker and a description as it was written, and a repeat is compared by value", () =>
    simulate({}, async (world) => {
      await serve(world);
      const submit = (input, envelope) =>
        invoke(world, "submit", "submit", { tasks: [job({ id: "t", input })] }, envelope);
      await submit(exact, PACKED);
      await world.client().task("t").result();
      expect(inputsSent(world)).toEqual([exact]);
      expect((await invoke(world, "submit", "describe", { id: "t" }, PACKED)).value.input).toEqual(exact);
      const repeat = await submit({ 1: [1e16, 0, "é"], 9: 2 }, {});
      expect(repeat.value).toEqual([{ ok: true, id: "t", created: false }]);
    }));

  it("is kept in an intake message, through a drain too", () =>
    simulate({}, async (world) => {
      await serve(world);
      await world.client().drain();
      await sendToIntake(
        world,
        '{"queue": "q", "activity": "echo", "input": {"9": 2.0, "1": [1e16, -0.0, "\\u00e9"]}}',
      );
      await world.sleep("10s");
      await world.client().undrain();
      await world.until(() => world.runs.length > 0);
      expect(inputsSent(world)).toEqual([exact]);
    }));

  it("may be packed in an intake message that says so", () =>
    simulate({}, async (world) => {
      await serve(world);
      const input = { $payload: { json: "[null]", bytes: [[[0], "AAE="]] } };
      await sendToIntake(world, JSON.stringify(job({ id: "packed", input, ...PACKED })));
      await sendToIntake(world, JSON.stringify(job({ id: "plain", input })));
      await world.until(() => world.runs.length === 2);
      expectSame(await world.client().task("packed").result(), [bytes(2)]);
      expect(await world.client().task("plain").result()).toEqual(input);
    }));
});

it("takes in a message under 256 KiB whose text would be too large once packed", () =>
  simulate({}, async (world) => {
    const body = `{"id":"t","queue":"q","activity":"echo","input":[2.0,${'"ab",'.repeat(48_000)}1]}`;
    await world.invoke("intake", { Records: [{ messageId: "m", receiptHandle: "r", body, eventSource: "aws:sqs" }] });
    expect((await world.client().task("t").describe()).state).toBe("parked");
  }));
