import { discard, receive } from "../../sdk/client/waiting/reply-queue.ts";
import { asTaskberthError, TaskberthError } from "../../shared/protocol/errors.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import type { Caveat, Examined } from "./paging.ts";

/** Without pushes a client polls, and still gets its answers, so whatever is wrong here is only a warning. */
export async function checkReplies(examined: Examined): Promise<string | Caveat> {
  try {
    return await hearGreeting(examined);
  } catch (error) {
    const { message } = asTaskberthError(error);
    return { status: "warning", detail: `clients will poll, and hear up to a second late: ${message}` };
  }
}

/** Has a message sent to a new reply queue, which the sweep deletes once its lease has lapsed. */
async function hearGreeting({ connection, once }: Examined): Promise<string> {
  const listener = randomId(connection.random);
  const { url, readyInMs } = await connection.producer("listen", { listener }, once);
  await connection.clock.sleep(readyInMs);
  // A subscription must name a task, but the task need not exist.
  await connection.producer("subscribe", { listener, waits: [{ id: listener, ticket: listener }], greet: true }, once);
  const messages = await connection.limited({ timeout: once.timeoutMs }, (signal = connection.closed) =>
    receive(connection, url, signal),
  );
  if (messages.length === 0) throw new TaskberthError("UNAVAILABLE", "No message came. Read the functions' log.");
  await discard(connection, url, messages);
  return new URL(url).host;
}
