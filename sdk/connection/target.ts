import type { LambdaClientConfig } from "@aws-sdk/client-lambda";
import * as z from "zod";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { fields, name } from "../../shared/protocol/fields.ts";
import { DEFAULT_DEPLOYMENT, deploymentName } from "../../shared/protocol/names.ts";
import { validate } from "../../shared/protocol/validate.ts";

/** Where a deployment is. Either of `deployment` and `endpoint` beats both environment variables. */
export interface ConnectionOptions {
  /** The name of a deployment on AWS; default `TASKBERTH_DEPLOYMENT`, or `taskberth`. */
  deployment?: string;
  /** The URL of a local runtime; default `TASKBERTH_ENDPOINT`. Your AWS settings are not used with it. */
  endpoint?: string;
  /** Default: the usual AWS chain. */
  region?: string;
  /** Credentials, or a provider of them; default: the usual AWS chain. */
  credentials?: LambdaClientConfig["credentials"];
  /** Default `default`. */
  namespace?: string;
  /** The URL of an HTTP or HTTPS proxy for every request; default `TASKBERTH_PROXY`. */
  proxy?: string;
}

/** Overrides the client's namespace for one request. */
export interface Scope {
  namespace?: string;
}

const ENDPOINT_RULE = 'must be a URL such as "http://127.0.0.1:4570"';
const endpoint = z
  .string(ENDPOINT_RULE)
  .refine((text) => /^https?:\/\//.test(text) && URL.canParse(text), ENDPOINT_RULE);

/** The fields of `ConnectionOptions`, for the option schemas of Client and Worker. */
export const connectionFields = {
  deployment: deploymentName.optional(),
  endpoint: endpoint.optional(),
  region: name.optional(),
  credentials: z
    .custom(
      (value) => typeof value === "function" || (typeof value === "object" && value !== null),
      "must be AWS credentials, or a function that provides them",
    )
    .optional(),
  namespace: name.optional(),
  // Checked by `resolveProxy`, whose error does not repeat the value.
  proxy: z.unknown().optional(),
};

export const scopeFields = { namespace: connectionFields.namespace };
const scope = fields(scopeFields);
export const readScope = (options: Scope = {}): Scope => validate(scope, options, "options");

export const callback = z.custom((value) => typeof value === "function", "must be a function").optional();

export interface Target {
  deployment: string;
  endpoint?: string;
}

export function resolveTarget(options: ConnectionOptions, environment = process.env): Target {
  if (options.deployment !== undefined || options.endpoint !== undefined) {
    return { deployment: options.deployment ?? DEFAULT_DEPLOYMENT, endpoint: options.endpoint };
  }
  const { TASKBERTH_ENDPOINT: url, TASKBERTH_DEPLOYMENT: deployment } = environment;
  if (url) return { deployment: DEFAULT_DEPLOYMENT, endpoint: validate(endpoint, url, "TASKBERTH_ENDPOINT") };
  return { deployment: validate(deploymentName, deployment || DEFAULT_DEPLOYMENT, "TASKBERTH_DEPLOYMENT") };
}

/** A proxy's URL may hold a password, so a bad one is not quoted. */
export function resolveProxy(options: ConnectionOptions, environment = process.env): string | undefined {
  const proxy = options.proxy ?? (environment.TASKBERTH_PROXY || undefined);
  if (proxy === undefined || endpoint.safeParse(proxy).success) return proxy;
  const field = options.proxy === undefined ? "TASKBERTH_PROXY" : "proxy";
  const message = `Invalid ${field}: it must be an HTTP or HTTPS URL, such as "http://proxy.internal:3128".`;
  throw new TaskberthError("INVALID_REQUEST", message, { details: { field } });
}

/** Settings for an AWS client. It makes one attempt, since retries are timed by the caller's clock. */
export function awsSettings(target: Target, { region, credentials }: ConnectionOptions) {
  const common = { maxAttempts: 1, cacheMiddleware: true };
  if (target.endpoint === undefined) return { ...common, region, credentials };
  return {
    ...common,
    endpoint: target.endpoint,
    region: "us-east-1",
    credentials: { accessKeyId: "local", secretAccessKey: "local" },
    // Left unset, each of these would be read from the AWS environment.
    useFipsEndpoint: false,
    useDualstackEndpoint: false,
    defaultsMode: "standard" as const,
    retryMode: "standard",
  };
}
