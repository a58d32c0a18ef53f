import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { type Polled, type PolledName, startPoll } from "./poll.ts";
import { type Parameters, queryOf } from "./route.ts";
import type { Answer } from "./server.ts";

/** Every read that the page is repeating now, with how it last went. */
const polls = new Map<ReturnType<typeof startPoll>, Polled<unknown>>();
const changes = new EventTarget();
const announce = () => changes.dispatchEvent(new Event("change"));

/** Keeps a read up to date while the component is shown. It never gives the answer to other parameters. */
export function usePoll<Name extends PolledName>(name: Name, parameters: Parameters): Polled<Answer<Name>> {
  const key = name + queryOf(parameters);
  const [latest, setLatest] = useState<{ key: string; polled: Polled<Answer<Name>> }>();
  useEffect(() => {
    const poll = startPoll(name, parameters, (polled) => {
      setLatest({ key, polled });
      polls.set(poll, polled);
      announce();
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

/** Reads everything on the page again, and resolves once it is in. */
export async function refreshAll(): Promise<void> {
  await Promise.all([...polls.keys()].map((poll) => poll.refresh()));
}
