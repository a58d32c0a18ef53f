import type { Invocation } from "../grammar/invocation.ts";
import { answerList, collect } from "../output/listing.ts";
import { section, workersTable } from "../output/views.ts";
import { changeEach } from "../tasks/bulk.ts";

export async function list(cli: Invocation, { queue }: { queue?: string }): Promise<void> {
  const workers = await collect((await cli.client()).workers.list());
  const serving = workers.filter(({ queues }) => queue === undefined || queues.includes(queue));
  answerList(cli.terminal, "worker", serving, (rows) => {
    const evidence = rows.flatMap(({ id, quarantined = [] }) => quarantined.map(({ summary }) => `${id}: ${summary}.`));
    return [...workersTable(rows), ...section("Quarantined", evidence, evidence)];
  });
}

export const cordon = (cli: Invocation, ids: string[]) => change(cli, ids, "cordon");
export const uncordon = (cli: Invocation, ids: string[]) => change(cli, ids, "uncordon");

export async function restore(cli: Invocation, ids: string[]): Promise<void> {
  const { workers } = await cli.client();
  const apply = async (id: string) => (await workers.restore(id)).restored > 0;
  await changeEach(cli.terminal, ids, {
    noun: "worker",
    participle: "restored",
    unchanged: "had no quarantine",
    apply,
  });
}

async function change(cli: Invocation, ids: string[], verb: "cordon" | "uncordon"): Promise<void> {
  const { workers } = await cli.client();
  const apply = (id: string) => workers[verb](id).then(() => true);
  await changeEach(cli.terminal, ids, { noun: "worker", participle: `${verb}ed`, apply });
}
