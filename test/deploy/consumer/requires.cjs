const { Client, Worker } = require("taskberth");
const { runActivity } = require("taskberth/testing");
const job = require("./job.cjs");

async function main(endpoint) {
  const local = endpoint ? undefined : await require("taskberth/local").startLocal({ logLevel: "SILENT" });
  await job({ Client, Worker, runActivity }, endpoint ?? local.endpoint);
  await local?.stop();
}

main(process.argv[2]);
