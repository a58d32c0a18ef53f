import type { SetAsideMessage } from "../../shared/protocol/intake.ts";
import { trim } from "../../shared/protocol/text.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { badUsage } from "../output/failure.ts";
import { answerListing, collect } from "../output/listing.ts";
import { record } from "../output/table.ts";
import { timeView } from "../output/views.ts";
import { count } from "../output/words.ts";
import { changeEach } from "../tasks/bulk.ts";

interface Selection {
  all?: boolean;
  yes?: boolean;
}

export async function list(cli: Invocation, { limit }: { limit?: number }): Promise<void> {
  const { intake } = await cli.client();
  await answerListing(cli.terminal, { noun: "set-aside message", limit }, intake.list(), (messages) =>
    messages.flatMap((message) => ["", ...view({ ...message, body: trim(message.body, 200) })]).slice(1),
  );
}

export async function describe(cli: Invocation, id: string): Promise<void> {
  const message = await (await cli.client()).intake.describe(id);
  cli.terminal.answer(message, view(message));
}

export async function replay(cli: Invocation, given: string[], flags: Selection): Promise<void> {
  const ids = await select(cli, given, flags, "Replay");
  const { intake } = await cli.client();
  const apply = (id: string) => intake.replay(id).then(() => true);
  await changeEach(cli.terminal, ids, { noun: "message", participle: "replayed", apply });
}

export async function remove(cli: Invocation, given: string[], flags: Selection): Promise<void> {
  const ids = await select(cli, given, flags, "Delete");
  const { intake } = await cli.client();
  const apply = (id: string) => intake.delete(id).then(() => true);
  await changeEach(cli.terminal, ids, { noun: "message", participle: "deleted", apply });
}

async function select(
  cli: Invocation,
  given: string[],
  { all = false, yes }: Selection,
  verb: string,
): Promise<string[]> {
  if (all === given.length > 0) throw badUsage("Give either the ids of messages, or --all.");
  if (!all) return given;
  const messages = await collect((await cli.client()).intake.list());
  if (messages.length > 0) await cli.terminal.confirm(`${verb} ${count(messages.length, "set-aside message")}?`, yes);
  return messages.map(({ id }) => id);
}

function view({ id, setAsideAt, error, body }: SetAsideMessage) {
  return record({
    Message: id,
    "Set aside": timeView(setAsideAt),
    Cause: `${error.code}: ${error.message}`,
    Body: body,
  });
}
