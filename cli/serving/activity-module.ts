import { statSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { keepingBatchSize } from "../../sdk/activities/batch.ts";
import type { Activities } from "../../sdk/index.ts";
import { membersOf } from "../../sdk/worker/methods.ts";
import { badUsage, Failure } from "../output/failure.ts";

/** Exports that hold the activities, rather than being one. Node gives a CommonJS module's exports as `default`. */
const HOLDERS = ["default", "activities", "module.exports"];

/**
 * A module's activities: its exported functions, and those of an object or instance exported as `default` or `activities`.
 * It may be an ES module or CommonJS, and TypeScript where tsx is installed or Node can strip the types.
 */
export async function loadActivities(file: string): Promise<Activities> {
  const path = resolve(file);
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) throw badUsage(`${file} is not a file.`);
  const activities = new Map(functionsOf(await load(file, path)));
  if (activities.size > 0) return Object.fromEntries(activities);
  throw badUsage(
    `${file} exports no named function. Write each activity as: export async function name(input, ctx) {}`,
  );
}

async function load(file: string, path: string): Promise<object> {
  const typed = /\.([cm]?ts|tsx)$/.test(path);
  const tsx = typed && findTsx(path);
  if (tsx) await import(tsx);
  try {
    return await import(pathToFileURL(path).href);
  } catch (cause) {
    const { code, stack = "" } = Object(cause) as NodeJS.ErrnoException;
    if (typed && code === "ERR_UNKNOWN_FILE_EXTENSION") {
      throw badUsage(
        `Node ${process.versions.node} cannot run ${file}. Run "npm install tsx" beside it, or compile it.`,
      );
    }
    // The fault is in the user's module, so its own frames are worth seeing.
    const frames = stack
      .split("\n")
      .filter((line) => /:\d+(:\d+\)?)?$/.test(line) && !/node:|activity-module/.test(line));
    throw new Failure({ code: "MODULE_FAILED", message: `${file} could not be loaded: ${cause}` }, frames);
  }
}

/** Importing this does what `node --import tsx` does. */
function findTsx(beside: string): string | undefined {
  try {
    return pathToFileURL(createRequire(beside).resolve("tsx")).href;
  } catch {
    return undefined;
  }
}

function functionsOf(holder: object, depth = 0): [name: string, handler: Activities[string]][] {
  return membersOf(holder).flatMap(([key, value]) => {
    const holds = HOLDERS.includes(key);
    if (holds && typeof value === "object" && value !== null && depth < 2) return functionsOf(value, depth + 1);
    if (typeof value !== "function" || /^class\b/.test(Function.prototype.toString.call(value))) return [];
    const name = holds && key !== "activities" ? value.name : key;
    return name === "" || name === "default" ? [] : [[name, keepingBatchSize(value.bind(holder), value)]];
  });
}
