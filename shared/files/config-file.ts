import { parseConfig, type TaskberthConfig } from "../protocol/config.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { readSource, refusal, refusalAt } from "./text-file.ts";
import { parseJson } from "./written-json.ts";

const LIMIT_MIB = 16;

/**
 * Reads and checks a configuration file, and gives it as it was written, with no defaults filled in.
 * Throws INVALID_REQUEST naming the file, the line and the cause.
 */
export function readConfigFile(path: string): TaskberthConfig {
  const source = readSource(path, LIMIT_MIB);
  if (source.text.trim() === "") throw refusal(path, "is empty. The smallest configuration is {}.");
  const { value, offsetOf } = parseJson(source);
  try {
    parseConfig(value);
  } catch (error) {
    if (!(error instanceof TaskberthError)) throw error;
    const { path: field } = error.details;
    throw refusalAt(source, offsetOf(Array.isArray(field) ? field : []), error.message);
  }
  return value as TaskberthConfig;
}
