// Prints the URL of every module that is imported after it.
import { writeSync } from "node:fs";
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

if (isMainThread) register(import.meta.url);

export function load(url, context, next) {
  writeSync(1, `${url}\n`);
  return next(url, context);
}
