import { Fragment } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { RESTART_NOTE } from "../../../output/chunks.ts";
import { CopyButton } from "../buttons.tsx";
import { Badge } from "../parts.tsx";
import { readStream } from "../server.ts";
import { EMPTY_TAIL, type Tail, withLines } from "../stream-tail.ts";

const RETRY_MS = 2000;

interface Followed {
  namespace: string;
  id: string;
  /** When the job ended. A retry changes it, and the stream then goes on. */
  finishedAt?: string;
}

/** Follows a stream while the page is visible, and goes on from its cursor after any break. */
function useTail({ namespace, id, finishedAt }: Followed) {
  const tail = useRef(EMPTY_TAIL);
  const [shown, setShown] = useState({ tail: EMPTY_TAIL, isBroken: false });
  useEffect(() => {
    let request = new AbortController();
    let retry: number | undefined;

    function stop(): void {
      request.abort();
      clearTimeout(retry);
    }

    async function follow(): Promise<void> {
      stop();
      if (document.hidden || tail.current.end) return;
      request = new AbortController();
      const { signal } = request;
      await readStream({ namespace, id, after: tail.current.cursor }, signal, (lines) => {
        tail.current = withLines(tail.current, lines);
        setShown({ tail: tail.current, isBroken: false });
      });
      if (signal.aborted || tail.current.end) return;
      setShown({ tail: tail.current, isBroken: true });
      retry = window.setTimeout(follow, RETRY_MS);
    }

    tail.current = { ...tail.current, end: undefined };
    document.addEventListener("visibilitychange", follow);
    void follow();
    return () => {
      document.removeEventListener("visibilitychange", follow);
      stop();
    };
  }, [namespace, id, finishedAt]);
  return shown;
}

function StreamBadge({ end, isBroken, hasJobEnded }: Pick<Tail, "end"> & { isBroken: boolean; hasJobEnded: boolean }) {
  if (end?.error) return <Badge tone="failed">{end.error.code}</Badge>;
  if (end) return <Badge tone="fine">complete</Badge>;
  if (isBroken) return <Badge tone="slow">reconnecting</Badge>;
  return <Badge tone="busy">{hasJobEnded ? "reading" : "live"}</Badge>;
}

/** `command` prints the whole stream. */
export function StreamPanel({ command, ...followed }: Followed & { command: string }) {
  const { tail, isBroken } = useTail(followed);
  return (
    <section class="panel text stream" aria-label="Stream">
      <div class="actions">
        <h2>Stream</h2>
        <StreamBadge end={tail.end} isBroken={isBroken} hasJobEnded={followed.finishedAt !== undefined} />
        <CopyButton text={tail.parts.join("\n")} />
      </div>
      {tail.isCut && (
        <p class="muted">
          This is only its end. For all of it, run <code>{command}</code>
        </p>
      )}
      <div class="tail">
        <div>
          {tail.parts.map((text, at) => (
            <Fragment key={at}>
              {at > 0 && <p class="restart">{RESTART_NOTE}</p>}
              {text && <pre>{text}</pre>}
            </Fragment>
          ))}
        </div>
      </div>
    </section>
  );
}
