// The deployment's bucket, as files in the data folder. It checks an upload's checksum as S3 does, but no signature.

import { createHash, randomUUID } from "node:crypto";
import { createWriteStream, mkdirSync, rmSync } from "node:fs";
import { open, rename, rm } from "node:fs/promises";
import type { IncomingMessage, ServerResponse } from "node:http";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { LARGEST_OBJECT } from "../../shared/protocol/packing.ts";
import type { Service } from "./calls.ts";

export const LOCAL_BUCKET = "taskberth-payloads";

const OBJECT_PATH = new RegExp(`^/${LOCAL_BUCKET}/([\\w-]{8}/[0-9a-zA-Z]{12,32})(\\?|$)`);

/** The key that the path of a request names, if it is for the bucket. */
export const objectKeyIn = (path: string): string | undefined => OBJECT_PATH.exec(path)?.[1];

export interface LocalBucket {
  /** Answers the functions, which only delete. */
  serve: Service;
  /** Answers a signed PUT or GET. */
  transfer(key: string, request: IncomingMessage, response: ServerResponse): Promise<void>;
}

export function refuseTransfer(response: ServerResponse, status: number, code: string, message: string): void {
  const body = `<Error><Code>${code}</Code><Message>${message}</Message></Error>`;
  response.writeHead(status, { "content-type": "application/xml", connection: "close" }).end(body);
}

export function openBucket(folder: string): LocalBucket {
  const partial = join(folder, "partial");
  // Whatever was being uploaded when an earlier run was killed was never acknowledged.
  rmSync(partial, { recursive: true, force: true });
  mkdirSync(partial, { recursive: true });
  // Some file systems take names that differ only in case for the same.
  const pathOf = (key: string) => join(folder, Buffer.from(key).toString("hex"));

  async function put(key: string, request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (!(Number(request.headers["content-length"]) <= LARGEST_OBJECT)) {
      return refuseTransfer(response, 400, "EntityTooLarge", `Give a content-length of at most ${LARGEST_OBJECT}.`);
    }
    const draft = join(partial, randomUUID());
    const hash = createHash("sha256");
    try {
      request.on("data", (chunk: Buffer) => hash.update(chunk));
      await pipeline(request, createWriteStream(draft, { flush: true }));
      if (hash.digest("base64") !== request.headers["x-amz-checksum-sha256"]) {
        return refuseTransfer(response, 400, "BadDigest", "The body does not have the SHA-256 that its header gives.");
      }
      await rename(draft, pathOf(key));
      response.writeHead(200).end();
    } finally {
      await rm(draft, { force: true });
    }
  }

  async function get(key: string, response: ServerResponse): Promise<void> {
    const file = await open(pathOf(key)).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== "ENOENT") throw error;
    });
    if (!file) return refuseTransfer(response, 404, "NoSuchKey", "There is no such object.");
    const { size } = await file.stat();
    await pipeline(file.createReadStream(), response.writeHead(200, { "content-length": size }));
  }

  return {
    async serve({ action, input }) {
      if (action === "DeleteObject") await rm(pathOf(String(input.Key)), { force: true });
      return { status: 204, body: "" };
    },
    transfer: (key, request, response) => (request.method === "PUT" ? put(key, request, response) : get(key, response)),
  };
}
