import { describe, expect, it } from "vitest";
import { collect } from "../../cli/output/listing.ts";
import { job, serve, started } from "../support/stage.ts";
import { simulate } from "../support/world/index.ts";

const setAside = (world, count) =>
  world.until(async () => {
    const messages = await collect(world.client().intake.list());
    return messages.length === count && messages;
  });

describe("the intake queue", () => {
  it("makes one task of a message, however often it is delivered", () =>
    simulate({}, async (world) => {
      await serve(world);
      world.conditions.deliveries = (queue) => (queue.includes("intake") ? [0, 0, 3000] : [0]);
      world.queues.intake.send(job({ timeout: "5 minutes" }));
      await world.sleep("10s");
      expect(world.runs).toMatchObject([{ taskId: expect.stringMatching(/^intake:./), input: { n: 1 } }]);
      expect((await world.client().task(world.runs[0].taskId).describe()).options.timeout).toBe(300_000);
      expect(world.queues.intake.messages.size).toBe(0);
    }));

  it.for([
    [{ Records: [{ eventSource: "aws:s3", s3: { object: { key: "a.jpg" } } }] }, /S3 event.*EventBridge rule/],
    [{ Service: "Amazon S3", Event: "s3:TestEvent" }, /S3 event/],
    [{ Type: "Notification", TopicArn: "arn:aws:sns:us-east-1:0:jobs", Message: "{}" }, /SNS.*raw message delivery/],
    [{ source: "aws.s3", "detail-type": "Object Created", detail: {} }, /EventBridge event.*input/],
  ])("says what the envelope %j is, and what to do", ([body, cause]) =>
    simulate({}, async (world) => {
      world.queues.intake.send(body);
      const [{ error }] = await setAside(world, 1);
      expect(error.message).toMatch(cause);
    }),
  );

  it("honours a message's own id and namespace, after a byte order mark too", () =>
    simulate({}, async (world) => {
      await serve(world, {}, { namespace: "other" });
      const body = JSON.stringify(job({ id: "mine", namespace: "other" }));
      for (const text of [body, `\ufeff${body}`]) world.queues.intake.send(text);
      await world.sleep("5s");
      expect(world.runs).toMatchObject([{ taskId: "mine" }]);
      expect(await collect(world.client().intake.list())).toEqual([]);
    }));

  it("sets invalid and refused messages aside with their causes, and runs their neighbours", () =>
    simulate({ config: { queues: [{ name: "q" }] } }, async (world) => {
      await world.client().submit(job({ id: "taken" }));
      await serve(world);
      const bad = new Map([
        ["{not json", "it is not JSON"],
        ["null", "must be an object"],
        [JSON.stringify(job({ delay: 5 })), "delay must be a duration with a unit"],
        [JSON.stringify(job({ id: "sched:x" })), "must not start with a prefix"],
        [JSON.stringify(job({ id: "taken", input: 2 })), "already exists with a different input"],
        [JSON.stringify(job({ queue: "qq" })), 'The nearest declared queue is "q"'],
      ]);
      for (const body of [...bad.keys(), job({ id: "good" })]) world.queues.intake.send(body);
      for (const { body, error } of await setAside(world, bad.size)) expect(error.message).toContain(bad.get(body));
      await world.sleep("1s");
      expect(world.runs.map(({ taskId }) => taskId)).toEqual(["taken", "good"]);
      const counts = world.metrics.filter(({ name }) => name === "IntakeSetAside");
      expect(counts.reduce((sum, { value }) => sum + value, 0)).toBe(bad.size);
      expect([world.queues.intake.messages.size, world.deadLetters.intake.messages.size]).toEqual([0, 0]);
    }));

  it("sets aside a message whose number would change, and refuses its replay", () =>
    simulate({}, async (world) => {
      await serve(world);
      const { intake } = world.client();
      const body = '{"queue":"q","activity":"work","input":{"order":1234567890123456789}}';
      world.queues.intake.send(body);
      const [message] = await setAside(world, 1);
      expect(message.body).toBe(body);
      expect(message.error.message).toContain('"1234567890123456789" would lose digits');
      await expect(intake.replay(message.id)).rejects.toMatchObject({ message: message.error.message });
      expect(world.runs).toEqual([]);
    }));

  it("keeps the whole of a message that is larger than an item, until it is deleted", () =>
    simulate({}, async (world) => {
      const { intake } = world.client();
      const body = JSON.stringify(job({ input: 'a😀"'.repeat(140_000) }));
      world.queues.intake.send(body);
      const [{ id, ...listed }] = await setAside(world, 1);
      expect(listed).toMatchObject({
        body: body.slice(0, 1000),
        truncated: true,
        error: { code: "PAYLOAD_TOO_LARGE" },
      });
      expect((await intake.describe(id)).body === body).toBe(true);
      await intake.delete(id);
      await intake.delete(id);
      await expect(intake.describe(id)).rejects.toMatchObject({ code: "NOT_FOUND" });
      expect(world.table.dump().filter(({ pk }) => pk.S.startsWith("IN#"))).toEqual([]);
    }));

  it("replays a message once its cause is mended, and keeps it until then", () =>
    simulate({ config: { queues: [{ name: "other" }] } }, async (world) => {
      const { intake } = world.client();
      world.queues.intake.send(job());
      const [{ id }] = await setAside(world, 1);
      await expect(intake.replay(id)).rejects.toMatchObject({ details: { reason: "NO_QUEUE_DECLARATION" } });
      await setAside(world, 1);

      world.redeploy({ queues: [{ name: "q" }] });
      const task = await intake.replay(id);
      expect(task).toMatchObject({ id: `intake:${id}`, created: true });
      expect(await intake.replay(id)).toMatchObject({ id: task.id, created: false });
      await serve(world);
      expect(await task.result()).toEqual({ n: 1 });
      expect(await collect(intake.list())).toEqual([]);
    }));

  it("forgets a message after failedRetention", () =>
    simulate({ config: { failedRetention: "1h" } }, async (world) => {
      world.queues.intake.send("nonsense");
      const [{ id }] = await setAside(world, 1);
      await world.skip("61m");
      expect(await collect(world.client().intake.list())).toEqual([]);
      await expect(world.client().intake.replay(id)).rejects.toMatchObject({ code: "NOT_FOUND" });
    }));

  it("holds a message through a long drain, and its task keeps the id", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.drain();
      world.queues.intake.send(job({ input: JSON.parse('{"__proto__": "\\u0000"}') }));
      const [{ id }] = world.queues.intake.messages;
      // More rounds than a message has receives, and longer than SQS keeps one.
      for (let round = 0; round < 25; round++) {
        await world.skip("1d");
        await world.sleep("2s");
      }
      expect([world.queues.intake.messages.size, world.deadLetters.intake.messages.size]).toEqual([1, 0]);
      expect(await collect(client.tasks.list())).toEqual([]);

      await client.undrain();
      await serve(world);
      await started(world);
      expect([world.runs[0].taskId, JSON.stringify(world.runs[0].input)]).toEqual([
        `intake:${id}`,
        '{"__proto__":"\\u0000"}',
      ]);
    }));

  it("leaves a message on the queue while the table is failing", () =>
    simulate({}, async (world) => {
      const mend = world.outage("dynamodb");
      world.queues.intake.send(job({ id: "patient" }));
      await world.sleep("10m");
      mend();
      await serve(world);
      await started(world);
      expect(world.runs).toMatchObject([{ taskId: "patient" }]);
      expect(await collect(world.client().intake.list())).toEqual([]);
    }));
});
