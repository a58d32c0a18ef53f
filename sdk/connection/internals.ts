import type { LambdaClient } from "@aws-sdk/client-lambda";
import type { SQSClient } from "@aws-sdk/client-sqs";
import type { Clock, Random } from "../../shared/protocol/clock.ts";
import type { Http } from "../payloads/http.ts";

/** The key of the option that carries `Internals`. The package does not export it. */
export const INTERNALS = Symbol("taskberth.internals");

/**
 * Replaces all that a Client or Worker takes from outside, so that it can run on a virtual clock. The AWS clients
 * stay their giver's to destroy, and a Worker starts no heartbeat thread.
 */
export interface Internals {
  clock: Clock;
  random: Random;
  lambda: LambdaClient;
  sqs: SQSClient;
  http: Http;
}

/** The key of the option by which the command line reads each payload as `WrittenJson`. It is not exported either. */
export const AS_WRITTEN = Symbol("taskberth.asWritten");

export interface WithInternals {
  [AS_WRITTEN]?: boolean;
  [INTERNALS]?: Internals;
}
