import { changeEach } from "../bulk.ts";
import type { Invocation } from "../invocation.ts";
import { answerList, collect } from "../listing.ts";
import { workersTable } from "../output/views.ts";

export async function list(cli: Invocation, { queue }: { queue?: string }): Promise<void> {
  const workers = await collect((await cli.client()).workers.list());
  const serving = workers.filter(({ queues }) => queue === undefined || queues.includes(queue));
  answerList(cli.terminal, "worker", serving, workersTable);
}

export const cordon = (cli: Invocation, ids: string[]) => change(cli, ids, "cordon");
export const uncordon = (cli: Invocation, ids: string[]) => change(cli, ids, "uncordon");

async function change(cli: Invocation, ids: string[], verb: "cordon" | "uncordon"): Promise<void> {
  const { workers } = await cli.client();
  const apply = (id: string) => workers[verb](id).then(() => true);
  await changeEach(cli.terminal, ids, { noun: "worker", participle: `${verb}ed`, apply });
}
