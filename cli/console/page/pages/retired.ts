import { useEffect } from "preact/hooks";
import { usePlace } from "../place.ts";
import { useRemembered } from "../remembered.ts";
import type { Answer } from "../server.ts";

type Queue = Answer<"overview">["queues"][number];

/** Whether a queue is listed only because it was once used: nothing declares it, serves it or waits on it. */
export function isRetired(queue: Queue): boolean {
  const { declared, paused, rateLimit, workers, silentWorkers, running, backlog, delayed, failed, inGroups } = queue;
  const isConfigured = declared || paused || rateLimit !== null;
  const hasWorkers = workers + silentWorkers > 0;
  const hasTasks = running + backlog.size + delayed.size + failed > 0 || inGroups !== undefined;
  return !isConfigured && !hasWorkers && !hasTasks;
}

/** The retired queues that the operator has hidden in this browser. One that is used again is hidden no longer. */
export function useHiddenQueues(queues: Queue[]) {
  const { status, namespace } = usePlace();
  const key = JSON.stringify(["hidden queues", status.deployment, namespace]);
  const [chosen, choose] = useRemembered<string[]>(localStorage, key, []);
  const hidden = queues.filter((queue) => chosen.includes(queue.name) && isRetired(queue)).map(({ name }) => name);
  useEffect(() => {
    if (hidden.length < chosen.length) choose(hidden);
  });
  return { hidden, hide: (name: string) => choose([...hidden, name]), showAll: () => choose([]) };
}
