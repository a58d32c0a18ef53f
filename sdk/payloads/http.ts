// Sends a request that the control plane has signed. It needs no AWS client, and no credentials.

import { once } from "node:events";
import { type Agent, request as httpRequest, type IncomingMessage } from "node:http";
import { request as httpsRequest } from "node:https";
import { Readable } from "node:stream";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { SignedRequest } from "../../shared/protocol/objects.ts";

export interface Transfer extends SignedRequest {
  /** With a body it is a PUT, and otherwise a GET. */
  body?: Buffer;
  /** The most that is read of the answer. */
  mostBytes: number;
  signal: AbortSignal;
}

export type Http = (transfer: Transfer) => Promise<{ status: number; body: Buffer }>;

/** A transfer may take any time, provided that it keeps moving. */
const IDLE_MS = 30 * SECOND;
/** Writing a body in parts lets the socket show that it is moving. */
const PART_BYTES = 256 * 1024;

async function readBody(response: IncomingMessage, mostBytes: number): Promise<Buffer> {
  const body = Buffer.allocUnsafe(mostBytes);
  let length = 0;
  for await (const chunk of response) {
    length += (chunk as Buffer).copy(body, length);
    if (length === mostBytes) break;
  }
  return body.subarray(0, length);
}

function* partsOf(body: Buffer = Buffer.alloc(0)): Generator<Buffer> {
  for (let at = 0; at < body.length; at += PART_BYTES) yield body.subarray(at, at + PART_BYTES);
}

/** Without an agent, requests go through Node's global one. */
export function httpBy(agent: Agent | undefined, idleMs = IDLE_MS): Http {
  return async ({ url, headers, body, mostBytes, signal }) => {
    const send = url.startsWith("https:") ? httpsRequest : httpRequest;
    const request = send(url, { method: body ? "PUT" : "GET", headers, agent, signal, timeout: idleMs });
    request.on("timeout", () => request.destroy(new Error(`nothing moved for ${idleMs / SECOND} s`)));
    // An error that comes after the answer has begun is also that of the answer's body.
    request.on("error", () => {});
    Readable.from(partsOf(body)).pipe(request);
    try {
      const [response] = (await once(request, "response")) as [IncomingMessage];
      return { status: response.statusCode ?? 0, body: await readBody(response, mostBytes) };
    } finally {
      if (!request.writableFinished) request.destroy();
    }
  };
}
