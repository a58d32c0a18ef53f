import { h } from "../dom.js";
import { amount, href } from "../format.js";
import { action, badge, heading, meter, panel, queueLink, table } from "../parts.js";

export function sequencesPage({ data: sequences }) {
  const rows = table(sequences, "No sequences. Make one with: taskberth sequence create", {
    Sequence: ({ name }) => name,
    State: state,
    Checkpoint: ({ checkpoint, head, startAfter }) =>
      h(
        "span",
        { class: "inline" },
        meter(checkpoint - startAfter, head - startAfter),
        `${amount(checkpoint)} of ${amount(head)}`,
      ),
    "#Running": ({ running }) => running,
    Queue: ({ queue }) => queueLink(queue),
    Activity: ({ activity }) => activity,
    Actions: ({ name, stopped, blockedAt: index }) => [
      index !== undefined && [
        action("Retry", "sequences.retry", { name, index }, { done: `Item ${index} will run again.` }),
        action(
          "Skip",
          "sequences.skip",
          { name, index },
          {
            done: `Item ${index} is skipped.`,
            question: `Let ${name} go on without item ${index}? This cannot be undone.`,
          },
        ),
      ],
      stopped
        ? action("Start", "sequences.start", { name }, { done: `${name} is started.` })
        : action("Stop", "sequences.stop", { name }, { done: `${name} starts nothing new.` }),
    ],
  });
  return [heading("Sequences"), panel(null, rows)];
}

function state({ blocked: [first], stopped, checkpoint, head }) {
  if (first) return h("a", { href: href("task", { id: first.taskId }) }, badge("stuck", `blocked at ${first.index}`));
  if (stopped) return badge("held", "stopped");
  return checkpoint < head ? badge("busy", "running") : badge("fine", "caught up");
}
