import type { Remedy } from "../../../explain/finding.ts";
import { Remedies } from "../parts.tsx";
import { usePlace } from "../place.ts";

const LAST_STEPS = { submit: "submit a task", schedule: "make a schedule", sequence: "make a sequence" };

/** Steps that start the example's worker, and then the `last`, which a queue that nobody serves might refuse. */
export function ExampleSteps({ preface, last }: { preface?: string; last: keyof typeof LAST_STEPS }) {
  const { status, overview } = usePlace();
  const { queue, activity, write, work } = status.examples;
  const workers = overview.value?.workers ?? [];
  const isServed = workers.some(({ queues, activities }) => queues.includes(queue) && activities.includes(activity));
  const done = isServed ? " (done)" : "";
  const steps: Remedy[] = [
    { advice: `1. Write an activity${done}`, command: write },
    { advice: `2. Start a worker, and leave it running${done}`, command: work },
    { advice: `3. In another terminal, ${LAST_STEPS[last]}`, command: status.examples[last] },
  ];
  return <Remedies remedies={preface ? [{ advice: preface }, ...steps] : steps} />;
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
      <ExampleSteps last="submit" />
    </article>
  );
}
