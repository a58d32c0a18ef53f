import type { Phase, Timeline, TimelineTask, Total } from "../../../tasks/timeline.ts";
import { briefSpan } from "../format.ts";
import { Panel } from "../parts.tsx";
import { usePlace } from "../place.ts";

/** A bar is this many units wide. However short a span is, it gets enough of them to be seen. */
const WIDTH = 1000;
const NARROWEST = 5;
/** Forks may be 32 deep, which a phone has no room to indent. */
const DEEPEST_INDENT = 4;

const classOf = (phase: Phase) => `phase-${phase.replace(" ", "-")}`;
const indentOf = (depth: number) => `depth-${Math.min(depth, DEEPEST_INDENT)}`;

/** Where a job's time went, task by task, on one scale. */
export function TimelinePanel({ timeline, current }: { timeline: Timeline; current: string }) {
  const { from, to, totals, rows } = timeline;
  const isAlone = rows.length === 1;
  return (
    <Panel title="Timeline">
      <div class="timeline">
        <p class="phases">
          <strong>{briefSpan(to - from)} in all</strong>
          <Totals totals={totals} />
        </p>
        <ul>
          {rows.map((row, at) =>
            "id" in row ? (
              <li key={row.id} aria-current={row.id === current && !isAlone ? "true" : undefined}>
                <TaskName {...row} />
                <Bar spans={row.spans} from={from} to={to} />
                {!isAlone && (
                  <p class="phases muted">
                    <Totals totals={row.totals} />
                  </p>
                )}
              </li>
            ) : (
              <li key={at} class="gap muted">
                <span class={indentOf(row.depth)}>… {row.gap}</span>
              </li>
            ),
          )}
        </ul>
      </div>
    </Panel>
  );
}

function TaskName({ id, activity, depth }: TimelineTask) {
  return (
    <a class={indentOf(depth)} href={usePlace().href("task", { id })} title={id}>
      {activity}
    </a>
  );
}

function Totals({ totals }: { totals: Total[] }) {
  return (
    <>
      {totals.map(({ phase, ms }) => (
        <span key={phase} class={classOf(phase)}>
          {phase} {briefSpan(ms)}
        </span>
      ))}
    </>
  );
}

/** Narrow spans are drawn over wide ones. Where several have been widened into one place, the longest is on top. */
function Bar({ spans, from, to }: Pick<TimelineTask, "spans"> & Pick<Timeline, "from" | "to">) {
  const scale = WIDTH / Math.max(1, to - from);
  const boxes = spans.map((span) => {
    const ms = span.to - span.from;
    const width = Math.max(NARROWEST, ms * scale);
    return { ...span, ms, width, x: Math.min(WIDTH - width, (span.from - from) * scale) };
  });
  const bottomFirst = boxes.toSorted((a, b) => b.width - a.width || a.ms - b.ms);
  return (
    <svg viewBox={`0 0 ${WIDTH} 1`} preserveAspectRatio="none" aria-hidden="true">
      {bottomFirst.map((box) => (
        <rect key={box.from} class={classOf(box.phase)} x={box.x} width={box.width} height={1}>
          <title>{`${box.phase} ${briefSpan(box.ms)}`}</title>
        </rect>
      ))}
    </svg>
  );
}
