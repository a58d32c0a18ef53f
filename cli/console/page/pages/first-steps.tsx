import type { Remedy } from "../../../explain/finding.ts";
import { Remedies } from "../parts.tsx";
import { usePlace } from "../place.ts";

/** The way from nothing to a first result. The worker comes first, since a queue that nobody serves may refuse a task. */
export function useFirstSteps(): Remedy[] {
  const { status, overview } = usePlace();
  const { queue, activity, write, work, submit } = status.examples;
  const workers = overview.value?.workers ?? [];
  const isServed = workers.some(({ queues, activities }) => queues.includes(queue) && activities.includes(activity));
  const done = isServed ? " (done)" : "";
  return [
    { advice: `1. Write an activity${done}`, command: write },
    { advice: `2. Start a worker, and leave it running${done}`, command: work },
    { advice: "3. In another terminal, submit a task", command: submit },
  ];
}

export function FirstSteps() {
  return (
    <article class="finding busy">
      <div>
        <h2>Start a worker, and give it a task.</h2>
        <p>
          This namespace has no tasks yet. A worker serves a module of exported functions, each of which is an activity.
          Paste these commands in the folder where Taskberth is installed.
        </p>
      </div>
      <Remedies remedies={useFirstSteps()} />
    </article>
  );
}
