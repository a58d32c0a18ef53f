// One Lambda container: an invocation on each line of standard input, and an answer on each line of standard output.
import { randomUUID } from "node:crypto";
import { appendFileSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [runtime, handlerName, timeoutSeconds, logFile, skippedFile] = process.argv.slice(2);
const functionName = process.env.AWS_LAMBDA_FUNCTION_NAME;
if (runtime !== `nodejs${Number.parseInt(process.versions.node, 10)}.x`) {
  throw new Error(`${functionName} asks for ${runtime}, and this is Node ${process.version}.`);
}

const answer = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write = (text) => {
  appendFileSync(logFile, text);
  return true;
};

// A test can move the functions' clock on, by writing the milliseconds to a file.
let skippedMs = 0;
const realNow = Date.now;
Date.now = () => realNow() + skippedMs;

const [file, exported] = handlerName.split(".");
const handler = (await import(pathToFileURL(`${file}.mjs`)))[exported];

for await (const line of createInterface({ input: process.stdin })) {
  skippedMs = Number(readFileSync(skippedFile, "utf8"));
  const deadline = Date.now() + timeoutSeconds * 1000;
  const timeout = setTimeout(() => process.exit(1), deadline - Date.now());
  const { event, arn } = JSON.parse(line);
  const getRemainingTimeInMillis = () => deadline - Date.now();
  const context = { awsRequestId: randomUUID(), functionName, invokedFunctionArn: arn, getRemainingTimeInMillis };
  try {
    answer(`${JSON.stringify({ failed: false, value: (await handler(event, context)) ?? null })}\n`);
  } catch (error) {
    console.error(JSON.stringify({ level: "ERROR", message: "Invoke Error", functionName, stack: error.stack }));
    answer(`${JSON.stringify({ failed: true, value: { errorMessage: String(error) } })}\n`);
  }
  clearTimeout(timeout);
}
process.exit(0);
