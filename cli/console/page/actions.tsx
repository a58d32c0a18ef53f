import { type ComponentChildren, createContext } from "preact";
import { useContext, useRef, useState } from "preact/hooks";
import { type Notify, useNotices } from "./notices.tsx";
import { refreshAll } from "./polls.ts";
import { type Input, Question, type Typed } from "./question.tsx";
import { messageOf } from "./server.ts";

export interface Action {
  /** Says what is done to what. Only one action with an id is under way at a time. */
  id: string;
  label: string;
  /** What to ask first, if anything. */
  question?: string;
  inputs?: Input[];
  /** Gives a sentence that says what happened. */
  send(typed: Typed, onProgress: (text: string) => void): Promise<string>;
}

interface Actions {
  isPending(id: string): boolean;
  /** Starts the action that `prepare` gives, once the operator has agreed to its question. */
  start(id: string, prepare: () => Promise<Omit<Action, "id">>): Promise<void>;
  notify: Notify;
}

const ActionsContext = createContext<Actions | undefined>(undefined);

export function useActions(): Actions {
  const actions = useContext(ActionsContext);
  if (!actions) throw new Error("A button was drawn outside the console's frame.");
  return actions;
}

export function ActionsProvider({ children }: { children: ComponentChildren }) {
  const { notify, view: notices } = useNotices();
  // A second click may come before the next drawing, so what is under way is kept in a ref and only drawn from state.
  const underWay = useRef(new Set<string>());
  const [pending, setPending] = useState<ReadonlySet<string>>(new Set());
  const [asking, setAsking] = useState<{ action: Action; progress?: string; error?: string }>();
  const asked = useRef<Action>(undefined);
  asked.current = asking?.action;

  async function alone(id: string, work: () => Promise<void>): Promise<void> {
    if (underWay.current.has(id)) return;
    setPending(new Set(underWay.current.add(id)));
    await work().catch((error) => notify(messageOf(error), true));
    underWay.current.delete(id);
    setPending(new Set(underWay.current));
  }

  /** The action stays pending until the page shows its effect, since its button would invite it again until then. */
  async function perform(action: Action, typed: Typed): Promise<void> {
    const update = (next: typeof asking) => setAsking((open) => (open?.action === action ? next : open));
    update({ action, progress: "Sending…" });
    try {
      notify(await action.send(typed, (progress) => update({ action, progress })));
      update(undefined);
    } catch (cause) {
      const error = messageOf(cause);
      // The question stays open where it holds a value, so that nothing typed is lost.
      const keepsValue = action.inputs !== undefined && asked.current === action;
      update(keepsValue ? { action, error } : undefined);
      if (keepsValue) return void refreshAll();
      notify(error, true);
    }
    await refreshAll();
  }

  const start: Actions["start"] = (id, prepare) =>
    alone(id, async () => {
      const action = { id, ...(await prepare()) };
      if (action.question) setAsking((open) => open ?? { action });
      else await perform(action, {});
    });

  return (
    <ActionsContext.Provider value={{ isPending: (id) => pending.has(id), start, notify }}>
      {children}
      {notices}
      {asking?.action.question && (
        <Question
          key={asking.action.id}
          question={asking.action.question}
          label={asking.action.label}
          inputs={asking.action.inputs}
          progress={asking.progress}
          error={asking.error}
          onYes={(typed) => alone(asking.action.id, () => perform(asking.action, typed))}
          onClose={() => setAsking((open) => (open?.action === asking.action ? undefined : open))}
        />
      )}
    </ActionsContext.Provider>
  );
}
