/** Runs one task with whichever copies of the entry points it is given, and prints the result. */
module.exports = async function job({ Client, Worker, startLocal, runActivity }) {
  const local = await startLocal({ logLevel: "SILENT" });
  const { endpoint } = local;
  const worker = new Worker({ endpoint, queues: ["maths"], activities: await import("./activities.mjs") });
  await worker.start();
  const client = new Client({ endpoint });
  const task = await client.submit({ queue: "maths", activity: "double", input: 21 });
  console.log(JSON.stringify({ result: await task.result(), runActivity: typeof runActivity }));
  await worker.stop();
  await client.close();
  await local.stop();
};
