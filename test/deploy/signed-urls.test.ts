// Neither moto nor the local runtime checks a signature, so the signed URLs are tried on MinIO, which does.
import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CreateBucketCommand } from "@aws-sdk/client-s3";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { CONFIG_FILE } from "../../functions/environment.ts";
import { platformFromEnvironment } from "../../functions/lambda.ts";
import { httpBy } from "../../sdk/payloads/http.ts";
import { sha256Of } from "../../sdk/payloads/parcel.ts";
import { objectName } from "../../shared/objects/objects.store.ts";
import { type Bucket, bucketOf } from "../../shared/objects/s3.ts";
import type { Platform } from "../../shared/platform.ts";
import { MINUTE } from "../../shared/protocol/limits.ts";
import { until } from "../support/local.ts";
import { kill } from "../support/processes.ts";
import { offline, ROOT } from "./programs.ts";

const BUCKET = "payloads";
const [USER, PASSWORD] = ["tester", "test-password"];
const content = randomBytes(3 * 2 ** 20);
const form = { object: "object000001", size: content.length, sha256: sha256Of(content) };

const folder = mkdtempSync(join(tmpdir(), "taskberth-minio-"));
let minio: ChildProcess;
let bucket: Bucket;

async function freeAddress(): Promise<string> {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return `127.0.0.1:${port}`;
}

/** The platform of a deployed function, whose AWS is `endpoint`. */
function platformAt(endpoint: string): Platform {
  writeFileSync(join(folder, CONFIG_FILE), "{}");
  const unused = ["DEPLOYMENT", "TABLE", "BUS", "INTAKE_URL", "REDRIVE_URL", "TIMERS_URL", "LOG_LEVEL"];
  const env = {
    ...offline(endpoint),
    ...Object.fromEntries(unused.map((name) => [`TASKBERTH_${name}`, "unused"])),
    TASKBERTH_BUCKET: BUCKET,
    TASKBERTH_DEMAND_QUEUES: "[]",
    LAMBDA_TASK_ROOT: folder,
    AWS_ACCESS_KEY_ID: USER,
    AWS_SECRET_ACCESS_KEY: PASSWORD,
  };
  const names = Object.keys({ ...process.env, ...env }).filter((name) => /^(AWS|TASKBERTH|LAMBDA)_/.test(name));
  for (const name of names) vi.stubEnv(name, env[name]);
  return platformFromEnvironment();
}

beforeAll(async () => {
  const address = await freeAddress();
  const env = {
    HOME: folder,
    MINIO_ROOT_USER: USER,
    MINIO_ROOT_PASSWORD: PASSWORD,
    MINIO_UPDATE: "off",
    MINIO_CALLHOME_ENABLE: "off",
    MINIO_BROWSER: "off",
  };
  const args = ["server", join(folder, "data"), "--address", address, "--quiet"];
  minio = spawn(`${ROOT}.tools/s3/bin/minio`, args, { env, stdio: ["ignore", "ignore", "inherit"] });
  await once(minio, "spawn");
  bucket = await platformAt(`http://${address}`).bucket();
  await until(() => bucket.s3.send(new CreateBucketCommand({ Bucket: BUCKET })));
});

afterAll(async () => {
  if (minio) await kill(minio);
  rmSync(folder, { recursive: true, force: true });
});

/** Gives the hash of the answer, or else the code of S3's error. */
async function send(signed, body?: Buffer): Promise<string> {
  const transfer = { ...signed, body, mostBytes: 2 * content.length, signal: new AbortController().signal };
  const answer = await httpBy(undefined)(transfer);
  return answer.status === 200 ? sha256Of(answer.body) : /<Code>(\w+)</.exec(answer.body.toString())[1];
}

const ACCEPTED = sha256Of(Buffer.alloc(0));
const download = async (name: string) => send(await bucket.signDownload(name));

test("an object is uploaded, uploaded again, downloaded and deleted, and is then NoSuchKey", async () => {
  const name = objectName("default", "roundTrip001");
  const signed = await bucket.signUpload(name, form);
  expect([await send(signed, content), await send(signed, content)]).toEqual([ACCEPTED, ACCEPTED]);
  expect(await download(name)).toBe(form.sha256);
  await bucket.remove(name);
  expect(await download(name)).toBe("NoSuchKey");
  await bucket.remove(name);
});

test("a signed upload takes no other content, checksum, length or key", async () => {
  const name = objectName("default", "refused00001");
  // A refusal may close the connection, which would hide its answer from a sender that had more to write.
  const [own, other] = [Buffer.from("own"), Buffer.from("bad")];
  const { url, headers } = await bucket.signUpload(name, { ...form, size: own.length, sha256: sha256Of(own) });
  const sendWith = (changes: object, body: Buffer) => send({ url, headers: { ...headers, ...changes } }, body);

  // Amazon's name for this is BadDigest. The SDKs go by neither.
  expect(await sendWith({}, other)).toBe("XAmzContentChecksumMismatch");
  expect(await sendWith({ "x-amz-checksum-sha256": sha256Of(other) }, other)).toBe("SignatureDoesNotMatch");
  expect(await sendWith({ "content-length": "6" }, Buffer.concat([own, own]))).toBe("SignatureDoesNotMatch");
  expect(await send({ url: url.replace("refused00001", "refused00002"), headers }, own)).toBe("SignatureDoesNotMatch");
  expect(await download(name)).toBe("NoSuchKey");
  expect(await sendWith({}, own)).toBe(ACCEPTED);
});

test("a URL lasts for 15 minutes", async () => {
  const signedAgo = (ms: number) => bucketOf(bucket.s3, BUCKET, { now: () => Date.now() - ms }).signDownload("missing");
  expect(await send(await signedAgo(10 * MINUTE))).toBe("NoSuchKey");
  expect(await send(await signedAgo(16 * MINUTE))).toBe("AccessDenied");
});
