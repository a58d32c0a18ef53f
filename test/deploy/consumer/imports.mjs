import { Client, Worker } from "taskberth";
import { startLocal } from "taskberth/local";
import { runActivity } from "taskberth/testing";
import job from "./job.cjs";

const local = await startLocal({ logLevel: "SILENT" });
await job({ Client, Worker, runActivity }, local.endpoint);
await local.stop();
