const { Client, Worker } = require("taskberth");
const { runActivity } = require("taskberth/testing");

// The local runtime is an ES module only.
const local = process.features.require_module ? require("taskberth/local") : import("taskberth/local");

Promise.resolve(local).then(({ startLocal }) => require("./job.cjs")({ Client, Worker, startLocal, runActivity }));
