import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { request } from "node:http";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, expect, it, onTestFinished } from "vitest";
import { LOCAL_BUCKET } from "../../../infra/local/bucket.ts";
import { Connection } from "../../../sdk/connection/connection.ts";
import { requestHandler } from "../../../sdk/connection/request-handler.js";
import { Client, Worker } from "../../../sdk/index.ts";
import { Bucket } from "../../../sdk/payloads/bucket.ts";
import { httpBy } from "../../../sdk/payloads/http.ts";
import { pack, sha256Of } from "../../../sdk/payloads/parcel.ts";
import { deployLocally, until } from "../../support/local.ts";
import { launch } from "../../support/processes.ts";
import { startProxy } from "../sdk/proxy.ts";
import { bareRuntime, scratchFolder } from "./bare-runtime.ts";

const image = randomBytes(2 ** 20);
const job = { queue: "images", activity: "echo", input: image };
const serving = { queues: ["images"], activities: { echo: (input) => input }, logger: false };
const objectPath = (id: string) => `/${LOCAL_BUCKET}/01234567/${id}`;

describe("the local bucket", () => {
  async function send(url: string, headers = {}, body?: Buffer) {
    const [response] = await once(request(url, { method: body ? "PUT" : "GET", headers }).end(body), "response");
    return { status: response.statusCode, text: await text(response) };
  }
  const checksumOf = (body: Buffer) => ({ "x-amz-checksum-sha256": sha256Of(body) });

  it("keeps an object across a kill, and drops an upload that the kill cut short", async () => {
    const dataDir = scratchFolder();
    async function start() {
      const runtime = launch<string>(new URL("../../support/runtime-process.ts", import.meta.url), { dataDir });
      onTestFinished(() => runtime.kill());
      const endpoint = await runtime.ready;
      const client = new Client({ endpoint });
      onTestFinished(() => client.close());
      return { runtime, endpoint, client };
    }
    const drafts = () => readdirSync(join(dataDir, "taskberth-objects", "partial"));

    const first = await start();
    const { id } = await first.client.submit(job);
    const headers = { ...checksumOf(image), "content-length": image.length };
    const cutShort = request(first.endpoint + objectPath("cutShort0001"), { method: "PUT", headers });
    cutShort.on("error", () => {}).write(image.subarray(0, 1000));
    await until(() => drafts().length === 1);
    await first.runtime.kill();

    const { endpoint, client } = await start();
    expect(drafts()).toEqual([]);
    expect(await send(endpoint + objectPath("cutShort0001"))).toMatchObject({ status: 404 });
    const worker = new Worker({ endpoint, ...serving });
    await worker.start();
    const result = await client
      .task(id)
      .result()
      .finally(() => worker.stop());
    expect(sha256Of(result)).toBe(sha256Of(image));
  });

  it("refuses a wrong or a missing checksum, and keeps what it had", async () => {
    const url = (await bareRuntime()).endpoint + objectPath("object000001");
    const [good, bad] = [Buffer.from("good"), Buffer.from("evil")];
    const badDigest = { status: 400, text: expect.stringContaining("BadDigest") };
    expect(await send(url, checksumOf(good), bad)).toEqual(badDigest);
    expect(await send(url)).toEqual({ status: 404, text: expect.stringContaining("NoSuchKey") });
    expect(await send(url, checksumOf(good), good)).toMatchObject({ status: 200 });
    expect(await send(url, {}, bad)).toEqual(badDigest);
    expect(await send(url)).toEqual({ status: 200, text: "good" });
  });

  it("lets no web page read or write", async () => {
    const url = (await bareRuntime()).endpoint + objectPath("object000001");
    const [own, foreign] = [Buffer.from("own"), Buffer.from("foreign")];
    await send(url, checksumOf(own), own);
    for (const page of [{ origin: "https://example.com" }, { "sec-fetch-dest": "image" }, { host: "example.com" }]) {
      expect(await send(url, page)).toMatchObject({ status: 403 });
      expect(await send(url, { ...page, ...checksumOf(foreign) }, foreign)).toMatchObject({ status: 403 });
    }
    expect(await send(url)).toEqual({ status: 200, text: "own" });
  });
});

it("a proxy carries the uploads and downloads of a producer and of a worker", async () => {
  const local = await deployLocally();
  const [ofProducer, ofWorker] = [await startProxy(local.endpoint), await startProxy(local.endpoint)];
  await local.worker({ ...serving, proxy: ofWorker.url });
  const task = await local.client({ proxy: ofProducer.url }).submit(job);
  expect(sha256Of(await task.result())).toBe(sha256Of(image));
  for (const { tunnels } of [ofProducer, ofWorker]) {
    for (const direction of ["bytesRead", "bytesWritten"]) {
      expect(tunnels.reduce((sum, { socket }) => sum + socket[direction], 0)).toBeGreaterThan(image.length);
    }
  }
});

/** Passes connections on to `endpoint`. Once it is armed, the next one to carry half an image is cut, or stops moving. */
async function startFaultyLine(endpoint: string, fault: string) {
  const sockets = [];
  const line = { isArmed: false, struck: 0, port: 0 };
  const server = createServer((near) => {
    const far = connect(Number(new URL(endpoint).port), "127.0.0.1");
    sockets.push(near, far);
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      let carried = 0;
      from.on("error", () => {}).on("close", () => to.destroy());
      from.on("data", (chunk) => {
        carried += chunk.length;
        if (!line.isArmed || carried < image.length / 2) return void to.write(chunk);
        line.isArmed = false;
        line.struck++;
        if (fault === "cut") near.destroy();
        else from.pause();
      });
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return Object.assign(line, { port: server.address().port });
}

describe.each(["directly", "through a proxy"])("a transfer made %s", (route) => {
  it.each(["cut", "stalled"])("is made again after it is %s", async (fault) => {
    const { endpoint } = await deployLocally();
    const line = await startFaultyLine(endpoint, fault);
    const lineEndpoint = `http://127.0.0.1:${line.port}`;
    const connection = new Connection({ endpoint });
    onTestFinished(() => connection.close());
    const proxy = route === "directly" ? undefined : (await startProxy(lineEndpoint)).url;
    const http = httpBy(requestHandler(proxy, connection.closed).httpsAgent, 2000);
    connection.http = (transfer) => http({ ...transfer, url: transfer.url.replace(endpoint, lineEndpoint) });
    const bucket = new Bucket(connection, "producer");
    const { wire, upload } = pack(image, "input", Math.random);

    line.isArmed = true;
    await bucket.upload([upload], bucket.retrying({}));
    line.isArmed = true;
    const downloaded = await bucket.open(wire, bucket.retrying({}));
    expect(sha256Of(downloaded)).toBe(sha256Of(image));
    expect(line.struck).toBe(2);
  });
});
