import { DEFAULT_NAMESPACE } from "../../shared/protocol/operation.ts";
import { quote } from "../../shared/protocol/text.ts";
import { commandWriter, type Finding } from "../explain/finding.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { readSeries, readTasks } from "../impact/demands.ts";
import { countOf, factsOf, headlineOf, remediesFor } from "../impact/findings.ts";
import { afterRemoval, type Removal, unmatchedNames } from "../impact/removal.ts";
import { type Alike, judge } from "../impact/verdict.ts";
import { badUsage, Reported } from "../output/failure.ts";
import { collect } from "../output/listing.ts";
import { wrap } from "../output/text.ts";
import { findingsView } from "../output/views.ts";
import { count, names } from "../output/words.ts";

export async function impact(cli: Invocation, { limit, ...removal }: Removal & { limit: number }): Promise<void> {
  if (Object.keys(removal).length === 0) {
    throw badUsage("Say what to take away: --label, --node, --worker or --activity.");
  }
  const { terminal } = cli;
  const client = await cli.client();
  const [tasks, series] = await Promise.all([
    readTasks(client, limit, (read) => terminal.progress(`${count(read, "task")} read…`)),
    readSeries(client, limit),
  ]);
  // The workers are read last, so that none is counted on which has left in the meantime.
  const workers = await collect(client.workers.list());
  const fleet = afterRemoval(workers, removal);
  const { stranded, alreadyStranded, ...verdict } = judge([...tasks.demands, ...series.demands], fleet);
  const doubts = [...unmatchedNames(workers, removal), ...tasks.doubts, ...series.doubts, ...verdict.doubts];
  const safe = stranded.length === 0 && doubts.length === 0;

  const command = commandWriter(cli.target);
  const remediesOf = (alike: Alike) => remediesFor(alike, fleet.remaining, command);
  const entryOf = (alike: Alike) => {
    const [{ placement, state, source }] = alike;
    return { ...placement, state, count: countOf(alike), example: source.name, remedies: remediesOf(alike) };
  };
  const findingOf = (alike: Alike, level: Finding["level"], reason: string): Finding => {
    return { level, reason, headline: headlineOf(alike), facts: factsOf(alike), remedies: remediesOf(alike) };
  };
  const findings = [
    ...stranded.map((alike) => findingOf(alike, "stuck", "WOULD_BE_STRANDED")),
    ...alreadyStranded.map((alike) => findingOf(alike, "stuck", "ALREADY_STRANDED")),
  ];
  const namespace = cli.target.namespace ?? DEFAULT_NAMESPACE;
  const taken = `${removal.activity ? `${names(removal.activity)} from ` : ""}${count(fleet.affected.length, "worker")}`;
  const premise = `Taking away ${taken} in the namespace ${quote(namespace)} leaves ${count(fleet.remaining.length, "worker")} at work.`;
  const conclusion = conclusionOf(stranded, alreadyStranded, doubts);
  const paragraph = (text: string) => wrap(text, terminal.width);
  terminal.answer(
    {
      safe,
      workers: fleet.affected.map(({ id }) => id),
      stranded: stranded.map(entryOf),
      alreadyStranded: alreadyStranded.map(entryOf),
      doubts,
    },
    [
      ...paragraph(premise),
      ...findingsView(findings, terminal.width),
      "",
      ...[...doubts, conclusion].flatMap(paragraph),
    ],
  );
  if (!safe) throw new Reported({ code: "INVALID_STATE", message: conclusion });
}

function conclusionOf(stranded: Alike[], alreadyStranded: Alike[], doubts: string[]): string {
  if (stranded.length > 0) return "This would strand work.";
  if (doubts.length > 0) return "It is not known whether this would strand work.";
  return alreadyStranded.length > 0
    ? "Safe: this strands nothing more. The work above has no worker either way."
    : "Safe: this strands nothing.";
}
