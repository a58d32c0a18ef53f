import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { EventBridgeClient } from "@aws-sdk/client-eventbridge";
import { LambdaClient } from "@aws-sdk/client-lambda";
import { SQSClient } from "@aws-sdk/client-sqs";
import type { Bucket } from "../../shared/objects/s3.ts";
import type { Platform } from "../../shared/platform.ts";
import { systemClock } from "../../shared/protocol/clock.ts";
import { RetriesWithoutThrottles } from "../../shared/table/throttling.ts";
import { LOCAL_BUCKET, objectKeyIn } from "./bucket.ts";
import { type Call, REGION, type Reply, readCall, replyHeaders, replyText, type Service } from "./calls.ts";

export type Clients = Pick<Platform, "dynamodb" | "sqs" | "eventBridge" | "lambda" | "bucket">;

interface SdkRequest {
  path: string;
  headers: Record<string, string>;
  body?: string | Uint8Array;
}

/** Never connected to. */
const NOWHERE = new URL("http://127.0.0.1");
const NODE_WARNING_SWITCH = "AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED";

/**
 * Real AWS SDK clients whose requests go straight to `serve`. They have no socket, and read nothing from the
 * environment that could redirect them, so they cannot reach AWS. Once `ended` aborts, every call fails.
 *
 * @param endpoint Where the URLs lead that are signed for the bucket.
 */
export function connectClients(serve: Service, caller: string, ended: AbortSignal, endpoint = NOWHERE.href): Clients {
  const requestHandler = {
    async handle({ path, headers, body = "" }: SdkRequest) {
      ended.throwIfAborted();
      const text = typeof body === "string" ? body : new TextDecoder().decode(body);
      const Key = objectKeyIn(path);
      const call: Call | Reply = Key
        ? { service: "s3", action: "DeleteObject", input: { Key }, caller }
        : readCall({ path, headers, body: text }, caller, ended);
      const reply = "status" in call ? call : await serve(call);
      return {
        response: { statusCode: reply.status, headers: replyHeaders(reply), body: Buffer.from(replyText(reply)) },
      };
    },
    updateHttpClientConfig() {},
    httpHandlerConfigs: () => ({}),
  };
  const settings = {
    requestHandler,
    endpoint: NOWHERE.href,
    endpointProvider: () => ({ url: NOWHERE }),
    region: REGION,
    credentials: { accessKeyId: "local", secretAccessKey: "local" },
    // Nothing checks a signature, and making one is a large part of a call's cost.
    signer: { sign: async <Request>(request: Request) => request },
    cacheMiddleware: true,
    useFipsEndpoint: false,
    useDualstackEndpoint: false,
    // "auto" would ask the instance metadata service.
    defaultsMode: "standard",
    retryMode: "standard",
    authSchemePreference: [] as string[],
    userAgentAppId: "taskberth-local",
  } as const;

  let eventBridge: EventBridgeClient | undefined;
  let lambda: LambdaClient | undefined;
  let bucket: Promise<Bucket> | undefined;
  async function openBucket(): Promise<Bucket> {
    const { bucketOf, S3Client, S3_SETTINGS } = await import("../../shared/objects/s3.ts");
    const endpointProvider = () => ({ url: new URL(LOCAL_BUCKET, endpoint) });
    const options = {
      ...settings,
      ...S3_SETTINGS,
      endpointProvider,
      maxAttempts: 3,
      disableS3ExpressSessionAuth: true,
    };
    return bucketOf(
      withoutNodeWarning(() => new S3Client(options)),
      LOCAL_BUCKET,
      systemClock,
    );
  }
  return withoutNodeWarning(() => ({
    dynamodb: new DynamoDBClient({
      ...settings,
      retryStrategy: new RetriesWithoutThrottles(),
      accountIdEndpointMode: "disabled",
      endpointDiscoveryEnabled: false,
    }),
    sqs: new SQSClient({ ...settings, maxAttempts: 3, useQueueUrlAsEndpoint: false }),
    eventBridge: async () => (eventBridge ??= new EventBridgeClient({ ...settings, maxAttempts: 3 })),
    lambda: async () => (lambda ??= new LambdaClient({ ...settings, maxAttempts: 3 })),
    bucket: () => (bucket ??= openBucket()),
  }));
}

/** The first client of a process warns that future SDK releases will need a newer Node. */
function withoutNodeWarning<T>(make: () => T): T {
  if (NODE_WARNING_SWITCH in process.env) return make();
  process.env[NODE_WARNING_SWITCH] = "true";
  try {
    return make();
  } finally {
    delete process.env[NODE_WARNING_SWITCH];
  }
}
