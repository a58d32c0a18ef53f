import { createHash, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { extname } from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import type { Client } from "../../sdk/index.ts";
import { asTaskberthError, TaskberthError } from "../../shared/protocol/errors.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { type ConsoleApi, consoleApi } from "./api.ts";
import { type Assets, loadAssets } from "./assets.ts";
import type { Setting } from "./reads.ts";

const HOST = "127.0.0.1";
const BODY_BYTES = 2 * LIMITS.payloadBytes;

const HEADERS = {
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  "cross-origin-resource-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "referrer-policy": "same-origin",
  "cache-control": "no-store",
};

const TYPES: Record<string, string> = {
  ".html": "text/html; charset=utf-8",
  ".css": "text/css; charset=utf-8",
  ".js": "text/javascript; charset=utf-8",
  ".svg": "image/svg+xml",
};

const STATUSES: Record<string, number> = {
  INVALID_REQUEST: 400,
  NO_TOKEN: 401,
  FORBIDDEN: 403,
  NOT_FOUND: 404,
  INVALID_STATE: 409,
  PAYLOAD_TOO_LARGE: 413,
};

interface Reply {
  status: number;
  type: string;
  /** A function gives a body piece by piece, until its signal says that the page has gone. */
  body: string | Uint8Array | ((signal: AbortSignal) => AsyncIterable<string>);
}

export interface ConsoleOptions extends Setting {
  port: number;
  /** Take a free port where that one is in use. */
  orAnyPort?: boolean;
  /** The secret without which nothing is read or changed. With none, every program on this machine may do both. */
  token?: string;
}

/** Serves the console on loopback. Whatever the page does is done through `client`, which is an `exactClient`. */
export async function startConsole(client: Client, { port, orAnyPort, token, ...setting }: ConsoleOptions) {
  const assets = await loadAssets();
  const api = consoleApi(client, setting);
  const server = createServer(async (request, response) => {
    const reply = await answer(request, assets, api, token).catch((cause) => {
      const error = asTaskberthError(cause);
      return json({ error }, STATUSES[error.code] ?? 502);
    });
    // A page that loses its answer asks again.
    await send(response, reply).catch(() => response.destroy());
  });
  await listen(server, port).catch((error) => (orAnyPort ? listen(server, 0) : Promise.reject(error)));
  const origin = `http://${HOST}:${(server.address() as AddressInfo).port}`;
  return {
    url: token === undefined ? origin : `${origin}/?token=${token}`,
    async stop(): Promise<void> {
      if (!server.listening) return;
      const closed = once(server.close(), "close");
      server.closeAllConnections();
      await closed;
    },
  };
}

async function send(response: ServerResponse, { status, type, body }: Reply): Promise<void> {
  response.writeHead(status, { ...HEADERS, "content-type": type });
  if (typeof body !== "function") return void response.end(body);
  const gone = new AbortController();
  response.on("close", () => gone.abort()).flushHeaders();
  await pipeline(body(gone.signal), response);
}

async function listen(server: Server, port: number): Promise<void> {
  try {
    await once(server.listen(port, HOST), "listening");
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    const why = code === "EADDRINUSE" ? "it is in use" : message;
    throw new TaskberthError("INVALID_STATE", `The console cannot listen on port ${port}: ${why}. Choose another.`);
  }
}

async function answer(request: IncomingMessage, assets: Assets, api: ConsoleApi, token?: string): Promise<Reply> {
  const { pathname, searchParams } = new URL(request.url ?? "/", `http://${HOST}`);
  refuseStrangers(request, pathname);
  // The files are in memory, so that no request names a path on the disk. They say nothing of the deployment.
  const file = pathname === "/" ? "index.html" : pathname.slice(1);
  const asset = request.method === "GET" && assets.get(file);
  if (asset) return { status: 200, type: TYPES[extname(file)] ?? "text/plain; charset=utf-8", body: asset };

  const { token: inAddress, ...query } = Object.fromEntries(searchParams);
  if (token !== undefined) requireToken(token, inAddress ?? request.headers.authorization?.replace(/^Bearer /, ""));
  const name = pathname.replace(/^\/api\//, "");
  const read = request.method === "GET" && api.reads.get(name);
  if (read) return json(await read(query));
  if (request.method === "GET" && name === "stream") {
    return { status: 200, type: "application/jsonl", body: (signal) => api.stream(query, signal) };
  }
  if (request.method === "GET" && name === "payload") {
    const { format, content } = await api.download(query);
    return { status: 200, type: format === "json" ? "application/json" : "application/octet-stream", body: content };
  }
  const change = request.method === "POST" && api.changes.get(name);
  if (change) return json(await change(query, await readBody(request)));
  throw new TaskberthError("NOT_FOUND", "The console has no such page.");
}

/**
 * Any page that the operator has open can send requests to loopback, by its address or by a name of its own that
 * resolves there. The port is left open, so that the console works through a forwarded one.
 */
function refuseStrangers({ method, headers }: IncomingMessage, pathname: string): void {
  const { host = "", origin, "sec-fetch-site": site = "none" } = headers;
  const followsLink = method === "GET" && pathname === "/" && headers["sec-fetch-dest"] === "document";
  if (!/^(127\.0\.0\.1|localhost)(:\d+)?$/i.test(host)) {
    throw new TaskberthError("FORBIDDEN", "The console answers only as 127.0.0.1 or localhost.");
  }
  if (
    (origin !== undefined && origin !== `http://${host}`) ||
    !(followsLink || ["same-origin", "none"].includes(site))
  ) {
    throw new TaskberthError("FORBIDDEN", "The console takes no requests from other pages.");
  }
}

function requireToken(token: string, given = ""): void {
  const hash = (text: string) => createHash("sha256").update(text).digest();
  if (timingSafeEqual(hash(token), hash(given))) return;
  const message = 'Open the whole address that "taskberth console" printed. Its token is new at every start.';
  throw new TaskberthError("NO_TOKEN", message);
}

async function readBody(request: IncomingMessage): Promise<unknown> {
  const { "content-type": type = "", "content-length": length } = request.headers;
  // A form on another page cannot send this type.
  if (!type.startsWith("application/json")) throw new TaskberthError("FORBIDDEN", "A change must be sent as JSON.");
  if (!(Number(length) <= BODY_BYTES)) {
    throw new TaskberthError("PAYLOAD_TOO_LARGE", `A change must state its length, of ${BODY_BYTES} bytes at most.`);
  }
  const body = await buffer(request);
  try {
    return JSON.parse(body.toString());
  } catch {
    throw new TaskberthError("INVALID_REQUEST", "The request is not valid JSON.");
  }
}

function json(value: unknown, status = 200): Reply {
  return { status, type: "application/json", body: JSON.stringify(value) };
}
