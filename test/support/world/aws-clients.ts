import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { EventBridgeClient } from "@aws-sdk/client-eventbridge";
import { LambdaClient } from "@aws-sdk/client-lambda";
import { SQSClient } from "@aws-sdk/client-sqs";
import { REGION } from "../../../infra/local/calls.ts";
import { S3_SETTINGS, S3Client } from "../../../shared/objects/s3.ts";
import type { Actor } from "./actor.ts";
import { Call, type Reply, type Service } from "./call.ts";
import type { Network } from "./network.ts";
import type { Timeline } from "./timeline.ts";

export const CLIENT_OPTIONS = {
  region: REGION,
  endpoint: "http://127.0.0.1:9",
  credentials: { accessKeyId: "test", secretAccessKey: "test" },
};

process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";
const CLIENTS = {
  dynamodb: new DynamoDBClient(CLIENT_OPTIONS),
  sqs: new SQSClient(CLIENT_OPTIONS),
  lambda: new LambdaClient(CLIENT_OPTIONS),
  events: new EventBridgeClient(CLIENT_OPTIONS),
  // Signing a URL must not read a setting from a file, which would take real time.
  s3: new S3Client({
    ...CLIENT_OPTIONS,
    ...S3_SETTINGS,
    ...{ useFipsEndpoint: false, useDualstackEndpoint: false, useArnRegion: false, disableS3ExpressSessionAuth: true },
    ...{ maxAttempts: 1, retryMode: "standard", defaultsMode: "standard", userAgentAppId: "test" },
    ...{ authSchemePreference: [], sigv4aSigningRegionSet: [], forcePathStyle: true },
  }),
};

const UTF8 = new TextDecoder();
const ENDPOINT = { protocol: "http:", hostname: "127.0.0.1", port: 9, path: "/" };
const CONTEXTS = new Map(
  Object.entries(CLIENTS).map(([service, { config }]) => [service, { ...config, endpoint: async () => ENDPOINT }]),
);

/** The functions use the AWS SDK's standard retry mode; `Client` and `Worker` retry by themselves. */
const attemptsFor = (actor: Actor, service: Service) => {
  if (!actor.isFunction) return 1;
  return service === "dynamodb" ? 4 : 3;
};
const backoffBase = (service: Service, reply?: Reply) => {
  if (reply && reply.status < 500) return 1000;
  return service === "dynamodb" ? 25 : 50;
};
/** The functions' DynamoDB client leaves throttling to its caller. */
const worthRetrying = (service: Service, { status, headers }: Reply) =>
  status >= 500 ||
  status === 429 ||
  (service !== "dynamodb" && headers?.["x-amzn-errortype"] === "ThrottlingException");

/**
 * An AWS SDK client for one process. Commands, serialisation and error classes are the SDK's own. Its middleware
 * (endpoint rules, signing, real timers) would take 15 times as long, so `send` goes round it and retries by itself.
 */
export function awsClient<S extends Service>(
  service: S,
  actor: Actor,
  network: Network,
  timeline: Timeline,
): (typeof CLIENTS)[S] {
  const { protocol } = CLIENTS[service].config;
  const context = CONTEXTS.get(service);

  async function send(command, options?: { abortSignal?: AbortSignal }) {
    const [, namespace, name, traits, input, output] = command.schema;
    const schema = { namespace, name, traits, input, output };
    const { body = "" } = await protocol.serializeRequest(schema, command.input, context);
    const sent = typeof body === "string" ? body : UTF8.decode(body);
    const text = service === "s3" ? JSON.stringify({ Key: command.input.Key }) : sent;
    let call: Call | undefined;
    for (let attempt = 1; ; attempt++) {
      call = new Call(actor, service, name, text, command.input.FunctionName, timeline.now, call);
      const last = attempt === attemptsFor(actor, service);
      let reply: Reply | undefined;
      try {
        reply = await network.exchange(call, options?.abortSignal);
      } catch (error) {
        if (last || options?.abortSignal?.aborted) throw error;
      }
      if (reply && (last || !worthRetrying(service, reply))) {
        const response = { statusCode: reply.status, headers: { ...reply.headers }, body: Buffer.from(reply.body) };
        return await protocol.deserializeResponse(schema, context, response);
      }
      await actor.clock.sleep(actor.random() * backoffBase(service, reply) * 2 ** (attempt - 1), options?.abortSignal);
    }
  }

  return Object.create(CLIENTS[service], { send: { value: send }, destroy: { value: () => {} } });
}
