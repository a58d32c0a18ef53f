import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";

/**
 * Stands between the console and the local runtime on loopback, so that a test can hold calls back, or refuse them
 * with one of Lambda's own error types.
 */
export async function startRelay(endpoint: string) {
  let held: { op?: string; released: Promise<void> } | undefined;
  let refusal: string | undefined;
  const ops: string[] = [];

  const server = createServer(async (request, response) => {
    try {
      const body = await buffer(request);
      const { op } = JSON.parse(body.toString());
      ops.push(op);
      if (held && (held.op ?? op) === op) await held.released;
      if (refusal) return void response.writeHead(403, { "x-amzn-errortype": refusal }).end('{"message":"Refused."}');
      const answer = await fetch(endpoint + request.url, { method: "POST", body });
      const text = await answer.text();
      response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(text);
    } catch {
      response.destroy();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());

  return {
    endpoint: `http://127.0.0.1:${server.address().port}`,
    /** How many calls of an operation the console has made. */
    calls: (op) => ops.filter((each) => each === op).length,
    /** Leaves calls of `op`, or all calls, unanswered until the function that it gives is called. */
    hold(op?) {
      let release: () => void;
      held = { op, released: new Promise((resolve) => (release = resolve)) };
      return () => {
        held = undefined;
        release();
      };
    },
    refuse(errorType?) {
      refusal = errorType;
    },
  };
}
