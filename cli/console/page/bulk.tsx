import { count, names } from "../../output/words.ts";
import type { BulkVerb } from "../task-list.ts";
import { useActions } from "./actions.tsx";
import { ActionButton } from "./buttons.tsx";
import { usePlace } from "./place.ts";
import type { Parameters } from "./route.ts";
import { change, messageOf, read } from "./server.ts";

const TASKS_PER_REQUEST = 50;

const WORDS = {
  retry: { label: "Retry", kind: "failed task", done: "retried", warning: "" },
  cancel: { label: "Cancel", kind: "unfinished task", done: "cancelled", warning: " Running handlers are aborted." },
};

async function changeAll(verb: BulkVerb, namespace: string, ids: string[], onProgress: (text: string) => void) {
  let [changed, movedOn] = [0, 0];
  function summary(): string {
    const rest = movedOn > 0 ? `; ${movedOn} had moved on, and stayed as they were` : "";
    return `${changed} of ${count(ids.length, "task")} ${WORDS[verb].done}${rest}.`;
  }
  try {
    for (let from = 0; from < ids.length; from += TASKS_PER_REQUEST) {
      const tally = await change("tasks.bulk", namespace, { verb, ids: ids.slice(from, from + TASKS_PER_REQUEST) });
      changed += tally.changed;
      movedOn += tally.movedOn;
      if (tally.error) throw new Error(tally.error);
      onProgress(summary());
    }
  } catch (error) {
    throw new Error(`${summary()} The rest stopped at: ${messageOf(error)}`);
  }
  return summary();
}

interface Props {
  verb: BulkVerb;
  filter: Parameters;
  /** The form shows another filter than `filter`, so the operator may mean other tasks than it matches. */
  isEdited: boolean;
}

/** Finds every task that matches, on whichever page, and changes exactly those once their number is agreed to. */
export function BulkButton({ verb, filter, isEdited }: Props) {
  const { namespace } = usePlace();
  const { start } = useActions();
  const { label, warning } = WORDS[verb];
  const kind = filter.state === "cancelled" ? "cancelled task" : WORDS[verb].kind;
  const id = JSON.stringify([namespace, verb, filter]);

  async function prepare() {
    if (isEdited) throw new Error("The filter has been edited, but not applied. Press Filter first.");
    const { ids, queues, notes, more } = await read("selection", { ...filter, namespace, verb });
    if (ids.length === 0) throw new Error(notes.join(" ") || `No ${kind} matches.`);
    const limit = more ? " More match; do this again for the rest." : "";
    return {
      label,
      question: [`${label} ${count(ids.length, kind)} on ${names(queues)}?${warning}${limit}`, ...notes].join(" "),
      send: (_: unknown, onProgress: (text: string) => void) => changeAll(verb, namespace, ids, onProgress),
    };
  }
  return <ActionButton id={id} label={`${label} all that match`} onPress={() => start(id, prepare)} />;
}
