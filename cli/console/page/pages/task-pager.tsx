import { useState } from "preact/hooks";
import { useActions } from "../actions.tsx";
import { amount } from "../format.ts";
import { usePlace } from "../place.ts";
import type { Parameters } from "../route.ts";
import { type Answer, messageOf, read } from "../server.ts";
import { PAGE_ROWS } from "../table.tsx";

/** A listing only goes forwards, so the address keeps the position of each page after the first, separated by spaces. */
const trailOf = ({ trail }: Parameters): string[] => trail?.split(" ") ?? [];

/** Where in the list the address's page begins. */
export function positionOf(parameters: Parameters): Parameters {
  const [skip, from] = trailOf(parameters).at(-1)?.split("_") ?? [];
  return { skip, from };
}

export function TaskPager({ page: { tasks, next }, filter }: { page: Answer<"tasks">; filter: Parameters }) {
  const { parameters, href } = usePlace();
  const trail = trailOf(parameters);
  if (trail.length === 0 && tasks.length === 0) return null;
  const before = trail.length * PAGE_ROWS;
  const last = amount(before + tasks.length);
  const along = (positions: string[]) => href("tasks", { ...parameters, trail: positions.join(" ") });
  return (
    <div class="pager">
      {tasks.length > 0 && (
        <span class="muted">
          {amount(before + 1)} to {last} of {next ? <Total filter={filter} atLeast={last} /> : last}
        </span>
      )}
      {trail.length > 1 && <a href={along([])}>First page</a>}
      {trail.length > 0 && <a href={along(trail.slice(0, -1))}>Previous page</a>}
      {next && <a href={along([...trail, `${next.skip}_${next.from ?? ""}`])}>Next page</a>}
    </div>
  );
}

/** Counting reads every match, so it waits to be asked for. */
function Total({ filter, atLeast }: { filter: Parameters; atLeast: string }) {
  const { namespace } = usePlace();
  const { notify } = useActions();
  const [counted, setCounted] = useState<Answer<"count"> | "counting">();
  async function count(): Promise<void> {
    if (counted === "counting") return;
    setCounted("counting");
    try {
      setCounted(await read("count", { ...filter, namespace }));
    } catch (error) {
      setCounted(undefined);
      notify(messageOf(error), true);
    }
  }
  if (typeof counted === "object") return <>{`${counted.more ? "more than " : ""}${amount(counted.total)}`}</>;
  return (
    <>
      more than {atLeast}{" "}
      <button type="button" class="quiet" aria-busy={counted === "counting"} onClick={count}>
        Count them
      </button>
    </>
  );
}
