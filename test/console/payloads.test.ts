import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { WrittenJson } from "../../shared/protocol/written-payload.ts";
import { bytes, KIB, large } from "../integration/payloads/scene.ts";
import { openConsole } from "./open-console.ts";

const JOB = { id: "photo", queue: "render", activity: "resize" };

it("shows bytes by their size, downloads payloads, and deletes a job once that is confirmed", async () => {
  const { page, client, worker, visit, sees, press, isTold, submitUntil } = await openConsole();
  const image = bytes(300 * KIB);
  await worker({ queues: ["render"], activities: { resize: (input) => (input.image ? image : [large()]) } });
  await submitUntil("completed", { ...JOB, input: { image: bytes(3), width: 640 } });
  await submitUntil("completed", { ...JOB, id: "text", input: new WrittenJson('{"9":2.0,"1":0}') });
  const panel = (name) => page.getByRole("region", { name });
  async function download(name) {
    const [file] = await Promise.all([page.waitForEvent("download"), press(panel(name), "Download")]);
    return { name: file.suggestedFilename(), content: readFileSync(await file.path()) };
  }

  await visit("task?id=text");
  await sees('{ "9": 2.0, "1": 0 }', panel("Input"));
  const text = await download("Result");
  expect([text.name, JSON.parse(String(text.content))[0] === large()]).toEqual(["text-result.json", true]);

  await visit("task?id=photo");
  await sees('"$bytes": "… 3 bytes"', panel("Input"));
  await sees("300 KiB, which is too large to show.", panel("Result"));
  expect(String((await download("Input")).content)).toBe('{"image":{"$bytes":"AAEC"},"width":640}\n');
  const result = await download("Result");
  expect([result.name, result.content.equals(image)]).toEqual(["photo-result.bin", true]);

  await press(page, "Delete");
  await sees("cannot be undone", page.getByRole("dialog"));
  expect((await client.task("photo").describe()).state).toBe("completed");
  await press(page, "Yes, delete");
  await isTold('The job of "photo" is deleted.');
  await expect(client.task("photo").describe()).rejects.toMatchObject({ code: "NOT_FOUND" });
});

it("sends a resume value as it was typed", async () => {
  const { page, local, worker, visit, press, isTold, submitUntil } = await openConsole();
  const asker = await worker({ queues: ["render"], activities: { resize: (_, ctx) => ctx.suspend() } });
  await submitUntil("suspended", JOB);
  await asker.stop();
  await visit("task?id=photo");
  await press(page, "Resume");
  await page.getByRole("textbox").fill("[ 2.0, 1e3 ]");
  await press(page, "Yes, resume");
  await isTold("was sent your resume");
  expect(JSON.stringify(await local.items())).toContain("[2.0,1e3]");
});
