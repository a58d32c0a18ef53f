import type * as z from "zod";
import type { ErrorData } from "../../../shared/protocol/errors.ts";
import type { Changes } from "../changes.ts";
import type { Reads } from "../reads.ts";
import type { StreamLine } from "../stream.ts";
import { type Parameters, queryOf } from "./route.ts";
import { authorization } from "./token.ts";

export type ReadName = keyof Reads;
export type Answer<Name extends ReadName> = Awaited<ReturnType<Reads[Name]>>;
export type ChangeName = keyof Changes;
export type ArgsOf<Name extends ChangeName> = z.input<Changes[Name]["schema"]>;
type Outcome<Name extends ChangeName> = Awaited<ReturnType<Changes[Name]["apply"]>>;

const READ_TIMEOUT_MS = 30_000;
const CHANGE_TIMEOUT_MS = 60_000;

/** The server's answer that it could not do something, or the lack of any answer. */
export class ServerError extends Error {
  readonly code: string;
  /** Whether the request itself was turned down, as opposed to the deployment being out of reach. */
  readonly refused: boolean;

  constructor({ code, message }: Pick<ErrorData, "code" | "message">, refused: boolean) {
    super(message);
    this.code = code;
    this.refused = refused;
  }
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

async function ask<Value>(
  name: string,
  parameters: Parameters,
  request: RequestInit,
  bodyOf = (response: Response): Promise<Value> => response.json(),
): Promise<Value> {
  try {
    const headers = { ...request.headers, ...authorization() };
    const response = await fetch(`api/${name}${queryOf(parameters)}`, { ...request, headers });
    if (response.ok) return await bodyOf(response);
    const answer = await response.json();
    throw new ServerError(answer.error, response.status < 500 && answer.error.code !== "NO_TOKEN");
  } catch (error) {
    if (error instanceof ServerError) throw error;
    const message = request.signal?.aborted
      ? "The deployment, or the console's server, does not answer."
      : "The console's server does not answer. Is the command still running?";
    throw new ServerError({ code: "UNAVAILABLE", message }, false);
  }
}

export function read<Name extends ReadName>(name: Name, parameters: Parameters, cancel?: AbortSignal) {
  const timeout = AbortSignal.timeout(READ_TIMEOUT_MS);
  return ask<Answer<Name>>(name, parameters, { signal: cancel ? AbortSignal.any([cancel, timeout]) : timeout });
}

/** A task's input or result as a file. It has no time limit, since it may be large. */
export const readPayload = (parameters: Parameters) => ask("payload", parameters, {}, (response) => response.blob());

/** Gives `onLines` no lines once it is connected, and then those that come. It resolves when the connection ends or breaks. */
export async function readStream(parameters: Parameters, signal: AbortSignal, onLines: (lines: StreamLine[]) => void) {
  const request = { headers: authorization(), signal };
  const response = await fetch(`api/stream${queryOf(parameters)}`, request).catch(() => undefined);
  if (!response?.ok || !response.body) return;
  onLines([]);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const piece = await reader.read().catch(() => undefined);
    if (!piece || piece.done || signal.aborted) return;
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop() ?? "";
    onLines(lines.map((line) => JSON.parse(line)));
  }
}

export async function change<Name extends ChangeName>(name: Name, namespace: string, args: ArgsOf<Name>) {
  const request = {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(args),
    signal: AbortSignal.timeout(CHANGE_TIMEOUT_MS),
  };
  try {
    return await ask<Outcome<Name>>(name, { namespace }, request);
  } catch (error) {
    if (!(error instanceof ServerError && error.code === "UNAVAILABLE")) throw error;
    throw new Error(`${error.message} The change may have been made all the same; look before you try again.`);
  }
}
