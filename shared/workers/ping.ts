import { InvokeCommand } from "@aws-sdk/client-lambda";
import type { Platform } from "../platform.ts";
import { functionName } from "../protocol/names.ts";
import { WIRE_VERSION } from "../protocol/versions.ts";

/** Throws unless the function that takes heartbeats answers, and can read the table. */
export async function pingCensus(platform: Platform): Promise<void> {
  const client = await platform.lambda();
  const command = new InvokeCommand({
    FunctionName: functionName(platform.resources.deployment, "census"),
    Payload: JSON.stringify({ v: WIRE_VERSION, op: "ping" }),
  });
  const { FunctionError, Payload } = await client.send(command);
  const answer = Payload?.transformToString() ?? "null";
  if (FunctionError || JSON.parse(answer)?.ok !== true) throw new Error(`the census function answered ${answer}`);
}
