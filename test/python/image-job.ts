// A local runtime and a Node producer for the Python tests. Usage: image-job.ts QUEUE
// It prints its endpoint, and sends an image through a fork on the test's workers. As lines of JSON, it then prints
// what came back, and what is stored of the job: at its end, after its retention, and a day later.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DynamoDBClient, ListTablesCommand, paginateScan } from "@aws-sdk/client-dynamodb";
import { startLocal } from "../../infra/local/index.ts";
import { Client } from "../../sdk/index.ts";

const [queue = ""] = process.argv.slice(2);
const id = "portrait-of-a-customer";
const dataDir = mkdtempSync(join(tmpdir(), "taskberth-image-"));
const local = await startLocal({ dataDir, logLevel: "SILENT" });
const { endpoint } = local;
const credentials = { accessKeyId: "local", secretAccessKey: "local" };
const table = new DynamoDBClient({ endpoint, region: "us-east-1", credentials });
const client = new Client({ endpoint });
const print = (value: unknown) => console.log(JSON.stringify(value));

const objectKeys = () =>
  readdirSync(join(dataDir, "taskberth-objects"), { withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ name }) => Buffer.from(name, "hex").toString());

/** The objects in the data folder, and the keys of the items that have any of the markers. */
async function stored(markers: string[]) {
  const { TableNames: [TableName] = [] } = await table.send(new ListTablesCommand({}));
  const items = [];
  for await (const { Items = [] } of paginateScan({ client: table }, { TableName })) {
    items.push(...Items.filter((item) => markers.some((marker) => JSON.stringify(item).includes(marker))));
  }
  return { objects: objectKeys(), items: items.map(({ pk, sk }) => `${pk?.S} ${sk?.S}`) };
}

try {
  console.log(endpoint);
  // The test starts its workers first.
  await once(process.stdin, "data");
  const image = randomBytes(20 * 1024 * 1024);
  const task = await client.submit({ id, queue, activity: "split", input: { image }, retention: "1h", tags: { id } });
  const result = (await task.result({ timeout: "90s" })) as { image: Uint8Array };
  print({ isInverted: Buffer.from(result.image).equals(image.map((byte) => 255 - byte)) });

  const markers = [id, ...objectKeys().map((key) => key.replace(/.*\//, ""))];
  print(await stored(markers));
  // The test stops its workers first.
  await once(process.stdin, "data");
  await local.advance("2h");
  print(await stored(markers));
  await local.advance("1d");
  print(await stored(markers));
} finally {
  process.stdin.destroy();
  table.destroy();
  await client.close();
  await local.stop();
  rmSync(dataDir, { recursive: true });
}
