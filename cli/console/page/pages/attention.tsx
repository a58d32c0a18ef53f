import { useState } from "preact/hooks";
import { type Finding, worstFirst } from "../../../explain/finding.ts";
import { count, names } from "../../../output/words.ts";
import type { Glance } from "../../patrol.ts";
import { Badge, FindingCard } from "../parts.tsx";
import { usePlace } from "../place.ts";
import type { Answer } from "../server.ts";
import { FirstSteps } from "./first-steps.tsx";

const SHOWN_AT_FIRST = 5;

/** What needs attention in the deployment, the namespace or one `queue`, and an all-clear only where nothing does. */
export function Attention({ overview, queue }: { overview: Answer<"overview">; queue?: string }) {
  const { outOfDate } = usePlace();
  const [showAll, setShowAll] = useState(false);
  const findings = queue ? findingsOn(queue, overview) : overview.findings;
  const elsewhere = queue ? [] : overview.elsewhere;
  const troubled = elsewhere.flatMap(troubleOf).sort(worstFirst);
  const unread = elsewhere.filter(({ findings: found, error }) => !found && !error);
  const calm = [overview.deploymentFindings, findings, troubled, unread].every((some) => some.length === 0);
  const most = showAll ? undefined : SHOWN_AT_FIRST;
  const folded = Math.max(0, findings.length - SHOWN_AT_FIRST) + Math.max(0, troubled.length - SHOWN_AT_FIRST);

  return (
    <section class="findings" aria-label="Needs attention">
      {/* What concerns the whole deployment, such as a drain or throttling, comes first and is never folded away. */}
      {[...overview.deploymentFindings, ...findings.slice(0, most)].map((finding, at) => (
        <FindingCard key={at} finding={finding} />
      ))}
      {troubled.slice(0, most).map((trouble) => (
        <Elsewhere key={trouble.namespace} trouble={trouble} />
      ))}
      {folded > 0 && (
        <button type="button" aria-expanded={showAll} onClick={() => setShowAll(!showAll)}>
          {showAll ? "Show fewer" : `Show ${folded} more`}
        </button>
      )}
      {unread.length > 0 && <p class="banner plain">Still reading {count(unread.length, "other namespace")}…</p>}
      {calm && !outOfDate && <AllClear overview={overview} queue={queue} />}
      {!queue && overview.isUnused && <FirstSteps />}
    </section>
  );
}

type Trouble = Pick<Finding, "level" | "reason" | "headline"> & { namespace: string; more: number };

function findingsOn(queue: string, { findings, queues }: Answer<"overview">): Finding[] {
  const { groupFindings = [], unreadGroups } = queues.find(({ name }) => name === queue) ?? {};
  const own = findings.filter((finding) => finding.queue === queue);
  return [...own, ...groupFindings, ...(unreadGroups ? [unreadGroups] : [])].sort(worstFirst);
}

function troubleOf({ namespace, findings = [], error }: Glance): Trouble[] {
  if (error) return [{ namespace, level: "stuck", reason: "UNREAD", headline: error, more: 0 }];
  const [worst] = findings;
  return worst ? [{ ...worst, namespace, more: findings.length - 1 }] : [];
}

function Elsewhere({ trouble: { namespace, level, reason, headline, more } }: { trouble: Trouble }) {
  return (
    <p class={`banner ${level}`}>
      <Badge tone={level}>{reason}</Badge> In the namespace <a href={usePlace().href("", { namespace })}>{namespace}</a>
      : {headline} {more > 0 && `It has ${count(more, "more finding")}.`}
    </p>
  );
}

function AllClear({ overview, queue }: { overview: Answer<"overview">; queue?: string }) {
  const idle = overview.queues.filter(({ name, workers }) => workers === 0 && (!queue || name === queue));
  if (idle.length === 0) return <p class="banner all-clear fine">Nothing is waiting for a worker.</p>;
  return (
    <p class="banner plain">
      Nothing is waiting for a worker. But no worker takes tasks from {names(idle.map(({ name }) => name))}, so a new
      task there would wait.
    </p>
  );
}
