import { Client, Worker } from "taskberth";
import { startLocal } from "taskberth/local";
import { runActivity } from "taskberth/testing";
import job from "./job.cjs";

await job({ Client, Worker, startLocal, runActivity });
