import type { Parameters } from "./route.ts";
import { type Answer, type ReadName, read, ServerError } from "./server.ts";

export type PolledName = Exclude<ReadName, "selection" | "count">;

const RETRY_MS = 2000;
/** With a read every 2 s, this tells of a hung deployment within 7 s. */
const PATIENCE_MS = 5000;
/** A page that was hidden holds old answers, and may show them only this long before it says so. */
const PATIENCE_ON_RETURN_MS = 1000;

export interface Polled<Value> {
  /** The latest answer. It stays through an outage, but not through a refusal. */
  value?: Value;
  /** When the deployment gave it. */
  answeredAt?: number;
  /** Why the request was turned down, such as that there is no such task. */
  refusal?: string;
  /** Why the answer is out of date. */
  outage?: ServerError;
}

const SILENCE = new ServerError({ code: "UNAVAILABLE", message: "The deployment is not answering in time." }, false);

/** An answer that the console's server has kept for a while says for how long. */
const ageOf = (answer: { refreshMs: number; ageMs?: number }): number => answer.ageMs ?? 0;

/** Repeats a read for as long as the page is visible, and tells `onChange` of each answer and of each lack of one. */
export function startPoll<Name extends PolledName>(
  name: Name,
  parameters: Parameters,
  onChange: (polled: Polled<Answer<Name>>) => void,
) {
  let polled: Polled<Answer<Name>> = {};
  let refreshMs = RETRY_MS;
  let request = new AbortController();
  let nextRead: number | undefined;
  let overdue: number | undefined;

  function publish(next: Polled<Answer<Name>>): void {
    polled = next;
    onChange(next);
  }

  async function outcome(signal: AbortSignal): Promise<Polled<Answer<Name>>> {
    try {
      const value = await read(name, parameters, signal);
      return { value, answeredAt: Date.now() - ageOf(value) };
    } catch (error) {
      if (!(error instanceof ServerError)) throw error;
      return error.refused ? { refusal: error.message } : { ...polled, outage: error };
    }
  }

  async function refresh(patienceMs = Math.max(PATIENCE_MS, refreshMs)): Promise<void> {
    clearTimeout(nextRead);
    request.abort();
    request = new AbortController();
    const { signal } = request;
    overdue ??= window.setTimeout(() => publish({ ...polled, outage: polled.outage ?? SILENCE }), patienceMs);
    const next = await outcome(signal);
    if (signal.aborted) return;
    clearTimeout(overdue);
    overdue = undefined;
    publish(next);
    refreshMs = next.value?.refreshMs ?? RETRY_MS;
    if (!document.hidden) nextRead = window.setTimeout(refresh, refreshMs);
  }

  const onVisible = () => document.hidden || refresh(PATIENCE_ON_RETURN_MS);
  document.addEventListener("visibilitychange", onVisible);
  void refresh();

  return {
    refresh: () => refresh(),
    stop(): void {
      document.removeEventListener("visibilitychange", onVisible);
      request.abort();
      clearTimeout(nextRead);
      clearTimeout(overdue);
    },
  };
}
