// @ts-check
// The other side of standby.ts. It is JavaScript so that a thread can load it as it stands, with no build or loader.
import { parentPort, workerData } from "node:worker_threads";

/** @import { LambdaClient } from "@aws-sdk/client-lambda" */
/** @import { Briefing, ThreadData, ThreadMessage } from "./standby.ts" */

/** The main thread may have accepted a delivery that it has not yet told us of, so the list is dated a little back. */
const LIST_LAG_MS = 1000;

// The thread has its own copy of the environment, and its own AWS SDK, which would warn of Node 20 once more.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";

/** @type {ThreadData} */
const { envelope, proxy, clockOffset } = workerData;
const now = () => Number(process.hrtime.bigint() / 1_000_000n) + clockOffset;
/** @type {Briefing} */
const briefing = { leaseMs: 0, holding: [], unsentAt: 0, offset: 0, beatAt: 0 };
/** @type {{ settings: string, client: LambdaClient } | undefined} */
let lambda;
/** @type {NodeJS.Timeout | undefined} */
let timer;
let ownBeatAt = 0;
let failing = false;

parentPort?.on("message", (/** @type {Partial<Briefing>} */ update) => {
  Object.assign(briefing, update);
  schedule();
});

/** The main thread beats every third of a lease, so at half a lease it is late. */
function schedule() {
  clearTimeout(timer);
  const { worker, settings, beatAt, leaseMs } = briefing;
  if (!worker || !settings) return;
  const dueAt = Math.max(beatAt + leaseMs / 2, ownBeatAt + leaseMs / 4);
  timer = setTimeout(stepIn, Math.max(0, Math.min(dueAt - now(), leaseMs / 2)), worker);
}

/** @param {string} worker */
async function stepIn(worker) {
  ownBeatAt = now();
  schedule();
  try {
    const answer = await beat(worker);
    failing = false;
    const expired = answer.status === "expired";
    if (expired || answer.abort.length > 0) tell({ worker, answer });
    if (expired && briefing.worker === worker) {
      briefing.worker = undefined;
      schedule();
    }
  } catch (error) {
    if (!failing) tell({ failure: String(error) });
    failing = true;
  }
}

/** @param {string} worker */
async function beat(worker) {
  // Most workers never need the AWS SDK here, so it is loaded on first use.
  const { InvokeCommand, LambdaClient, requestHandler } = await import("./heartbeat-client.js");
  const settings = JSON.stringify(briefing.settings);
  if (lambda?.settings !== settings) {
    lambda?.client.destroy();
    lambda = { settings, client: new LambdaClient({ ...JSON.parse(settings), requestHandler: requestHandler(proxy) }) };
  }
  const { functionName, holding, stopping, offset, leaseMs } = briefing;
  // A main thread that stays blocked is not trying to send anything, and its runs must be timed out as usual.
  const unsent = now() - briefing.unsentAt < leaseMs ? briefing.unsent : undefined;
  const args = { worker, heartbeat: { holding, unsent, stopping, asOf: now() + offset - LIST_LAG_MS } };
  const command = new InvokeCommand({ FunctionName: functionName, Payload: JSON.stringify({ ...envelope, args }) });
  const response = await lambda.client.send(command, { abortSignal: AbortSignal.timeout(Math.max(leaseMs, 10_000)) });
  const answer = JSON.parse(response.Payload?.transformToString() ?? "{}");
  if (!answer.ok) throw new Error(answer.error?.message ?? answer.errorMessage);
  return answer.value;
}

/** @param {ThreadMessage} message */
function tell(message) {
  parentPort?.postMessage(message);
}
