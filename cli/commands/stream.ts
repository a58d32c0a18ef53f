import { taskId } from "../../shared/protocol/fields.ts";
import { type Chunk, chunkCursor } from "../../shared/protocol/streams.ts";
import { validate } from "../../shared/protocol/validate.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { chunkText, RESTART_NOTE } from "../output/chunks.ts";
import type { Terminal } from "../output/terminal.ts";
import { safeJson, safeLines, styled } from "../output/text.ts";
import { jsonOf } from "../payloads/notation.ts";
import { failureOfWait, whileWatching } from "../submitting/waiting.ts";

export async function stream(cli: Invocation, id: string, flags: { after?: string; timeout?: string }): Promise<void> {
  validate(taskId, id, "task id");
  validate(chunkCursor.optional(), flags.after, "--after");
  const client = await cli.client();
  try {
    await whileWatching(cli, client, id, print(cli.terminal, client.task(id).stream(flags)));
  } catch (error) {
    throw failureOfWait(id, error);
  } finally {
    cli.terminal.endLine();
  }
}

/** Ends with the stream, or as soon as nobody reads what is printed. */
async function print(terminal: Terminal, chunks: AsyncIterable<Chunk>): Promise<void> {
  for await (const chunk of chunks) {
    if (chunk.restarted && !terminal.json) {
      terminal.endLine();
      terminal.note(styled("yellow", RESTART_NOTE));
    }
    const text = terminal.json
      ? `${safeJson(chunk, 0)}\n`
      : safeLines(chunkText(jsonOf(chunk.value), terminal.isLineOpen));
    await terminal.answerAtLength([text]);
    if (terminal.isOutputClosed) return;
  }
}
