import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { type Polled, type PolledName, startPoll } from "./poll.ts";
import { type Parameters, queryOf } from "./route.ts";
import type { Answer } from "./server.ts";

/** Every read that the page is repeating now, with how it last went. */
const polls = new Map<ReturnType<typeof startPoll>, Polled<unknown>>();
const changes = new EventTarget();
const announce = () => changes.dispatchEvent(new Event("change"));

/** A costly read is repeated rarely, and would keep the page out of date long after the deployment is back. */
function refreshFailing(): void {
  for (const [poll, { outage }] of polls) if (outage) void poll.refresh();
}

/** Keeps a read up to date while the component is shown. It never gives the answer to other parameters. */
export function usePoll<Name extends PolledName>(name: Name, parameters: Parameters): Polled<Answer<Name>> {
  const key = name + queryOf(parameters);
  const [latest, setLatest] = useState<{ key: string; polled: Polled<Answer<Name>> }>();
  useEffect(() => {
    const poll = startPoll(name, parameters, (polled) => {
      setLatest({ key, polled });
      const hasRecovered = polls.get(poll)?.outage !== undefined && polled.outage === undefined;
      polls.set(poll, polled);
      announce();
      if (hasRecovered) refreshFailing();
    });
    polls.set(poll, {});
    return () => {
      poll.stop();
      polls.delete(poll);
      announce();
    };
  }, [key]);
  return latest?.key === key ? latest.polled : {};
}

/** A read on the page that is out of date, if any is. */
export function useOutage(): Polled<unknown> | undefined {
  const [failing, setFailing] = useState<Polled<unknown>>();
  useLayoutEffect(() => {
    const look = () => setFailing([...polls.values()].find(({ outage }) => outage));
    changes.addEventListener("change", look);
    return () => changes.removeEventListener("change", look);
  }, []);
  return failing;
}

/** When the oldest of the answers on the page was given. */
export function oldestAnswerAt(): number {
  const times = [...polls.values()].flatMap(({ answeredAt }) => answeredAt ?? []);
  return Math.min(Date.now(), ...times);
}

/** Reads everything on the page again, and resolves once it is in. */
export async function refreshAll(): Promise<void> {
  await Promise.all([...polls.keys()].map((poll) => poll.refresh()));
}
