// Tenants that share one worker, each within its own limits: npx tsx examples/tenants.ts
// In your own project, import from "taskberth/local" and "taskberth".
import { setTimeout } from "node:timers/promises";
import { startLocal } from "../infra/local/index.ts";
import { Client, Worker } from "../sdk/index.ts";

const exportsAtOnce = { acme: 2, globex: 1 };

const activities = {
  async exportPage({ tenant, page }: { tenant: string; page: number }) {
    await setTimeout(100);
    return `${tenant}-${page}.csv`;
  },
  postEntry: (entry: string) => console.log(`posted: ${entry}`),
  invoice: (tenant: string) => `invoice for ${tenant}`,
  reindex: ({ revision }: { revision: number }) => `indexed revision ${revision}`,
};

const local = await startLocal();
const client = new Client<typeof activities>({ endpoint: local.endpoint });
const queue = "work";

// Each tenant has five pages to export, and its plan says how many may run at once.
const exports = [];
for (const [tenant, concurrency] of Object.entries(exportsAtOnce)) {
  const group = { key: tenant, concurrency };
  for (let page = 1; page <= 5; page++) {
    exports.push(await client.submit({ queue, activity: "exportPage", input: { tenant, page }, group }));
  }
  const { permits, waiting } = await client.groups.describe(tenant);
  console.log(`${tenant}: ${permits} may run, ${waiting} wait`);
}

// While the first invoice is unfinished, a second click gives the same task.
const invoice = { queue, activity: "invoice", input: "acme", unique: { key: "invoice:acme" } } as const;
const first = await client.submit(invoice);
const second = await client.submit(invoice);
console.log(`second invoice: created ${second.created}, same task ${second.id === first.id}`);

const worker = new Worker({ endpoint: local.endpoint, queues: [queue], activities, logger: false });
await worker.start();
const files = await Promise.all(exports.map((task) => task.result()));
console.log(`exported ${files.length} pages`);

// The entries of one account are posted in order, though the worker has ten slots.
const entries = [];
for (const input of ["open", "deposit", "close"]) {
  entries.push(await client.submit({ queue, activity: "postEntry", input, group: { key: "acme:9", ordered: true } }));
}
await Promise.all(entries.map((task) => task.result()));

// Three edits make one task, which runs ten minutes after the last of them.
const debounce = { key: "acme:handbook", window: "10m", maxWait: "1h" } as const;
const edit = (revision: number) => client.submit({ queue, activity: "reindex", input: { revision }, debounce });
const reindex = await edit(1);
await edit(2);
await edit(3);
await local.advance("10m");
console.log(await reindex.result());

await worker.stop();
await client.close();
await local.stop();
