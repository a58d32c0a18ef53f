/** Runs one task with whichever copy of the SDK it is given, and prints the result and any complaint. */
module.exports = async function job({ Client, Worker, runActivity }, endpoint) {
  const { double } = await import("./activities.mjs");
  const complaints = [];
  const complain = (message) => complaints.push(message);
  const logger = { debug() {}, info() {}, warn: complain, error: complain };
  const worker = new Worker({ endpoint, queues: ["maths"], activities: { double }, logger });
  await worker.start();
  const client = new Client({ endpoint });
  const task = await client.submit({ queue: "maths", activity: "double", input: 21 });
  const results = [await task.result(), await runActivity(double, 21)];
  await worker.stop();
  await client.close();
  console.log(JSON.stringify({ results, complaints }));
};
