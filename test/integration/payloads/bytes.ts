import { describe, expect, it } from "vitest";
import { simulate } from "../../support/world/index.ts";
import { bytes, expectSame, invoke, job, MIB, PACKED, serve } from "./scene.ts";

const LOOKALIKES = [
  { $payload: { json: "1" } },
  { $payload: { json: "null", bytes: [[[], "AQ=="]] } },
  { $payload: { object: "abcdefghijklmnop", size: 5, sha256: `${"A".repeat(43)}=` } },
  { $payload: { children: "x", total: 1, size: 1 } },
  { $payload: null },
  [{ $payload: { json: "1" } }],
];

/** Passes its input through every place in which a payload can stand, and gives each copy. */
const activities = {
  async tour(input, ctx) {
    await ctx.emit(input);
    if (ctx.run > 1)
      return ctx.fork([{ activity: "echo", input }], {
        join: { activity: "join", input: [ctx.lastProgress, ctx.resumeValue, await ctx.step("kept", () => 0)] },
      });
    await ctx.progress(input);
    await ctx.step("kept", () => input);
    return ctx.suspend();
  },
  async join(copies, ctx) {
    for await (const { result } of ctx.children()) copies.push(result);
    return copies;
  },
};

describe("bytes, and data that looks like their encoding", () => {
  const values = [
    bytes(0),
    bytes(300),
    { a: [null, bytes(2), { "": bytes(1) }] },
    Object.fromEntries([["__proto__", bytes(2)]]),
    ...LOOKALIKES,
  ];

  it.each(values.map((value) => [value]))("arrive as they were sent, wherever they stand: case %#", (input) =>
    simulate({}, async (world) => {
      await serve(world, activities);
      const task = await world.client().submit(job({ activity: "tour", input }));
      await task.resume(input);
      expectSame(await task.result(), Array(4).fill(input));
      const chunks = [];
      for await (const { value } of task.stream()) chunks.push(value);
      expectSame(chunks, [input, input]);
      expectSame((await task.describe()).input, input);
      expectSame(await world.client().call(job({ input })), input);
      expect(world.bucket.objects.size).toBe(0);
    }),
  );

  it.each([10, MIB])("arrive as a Uint8Array with a buffer of its own, and as they were at the call: %i", (length) =>
    simulate({}, async (world) => {
      await serve(world, { look: ({ image }) => [image.constructor.name, image.buffer.byteLength, image[1]] });
      const image = Buffer.from(bytes(length + 3)).subarray(3);
      const answer = world.client().call(job({ activity: "look", input: { image } }));
      image.fill(0);
      expect(await answer).toEqual(["Uint8Array", length, 4]);
    }),
  );

  it("are compared by value in a repeat", () =>
    simulate({}, async (world) => {
      const submit = (input) => world.client().submit(job({ id: "same", input }));
      await submit({ a: bytes(1), b: bytes(2) });
      expect((await submit({ b: bytes(2), a: bytes(1) })).created).toBe(false);
      for (const other of [
        { a: bytes(2), b: bytes(1) },
        { a: null, b: null },
      ]) {
        await expect(submit(other)).rejects.toMatchObject({ code: "ID_CONFLICT" });
      }
    }));

  it.each([
    [{ json: "{" }, "it is not JSON"],
    [{ json: "9007199254740993" }, "would lose digits"],
    [{ json: '{"a":1}', bytes: [[["a"], "AQ=="]] }, "no null for its bytes at value.a"],
    [{ json: "{}", bytes: [[["__proto__", "__proto__"], "AQ=="]] }, "no null for its bytes"],
    [
      {
        json: "null",
        bytes: [
          [[], "AQ=="],
          [[], "AQ=="],
        ],
      },
      "no null for its bytes",
    ],
    [{ json: "null", bytes: [[[], "not base64"]] }, "must be base64"],
    [{ children: "x", total: 1, size: 1 }, "is not a known key"],
  ])("are refused with the cause where their form is wrong: %j", (form, cause) =>
    simulate({}, async (world) => {
      const { value } = await invoke(
        world,
        "submit",
        "submit",
        { tasks: [job({ input: { $payload: form } })] },
        PACKED,
      );
      expect(value[0].error).toMatchObject({ code: "INVALID_REQUEST", message: expect.stringContaining(cause) });
    }),
  );

  it("are the user's own data in a request that does not say that it is packed", () =>
    simulate({}, async (world) => {
      await serve(world);
      for (const [index, input] of LOOKALIKES.entries()) {
        const id = `t${index}`;
        await invoke(world, "submit", "submit", { tasks: [job({ id, input })] });
        expect(await world.client().task(id).result()).toEqual(input);
        expect((await invoke(world, "submit", "results", { ids: [id] })).value[0].result).toEqual(input);
      }
    }));
});
