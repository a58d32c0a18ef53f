import { useActions } from "./actions.tsx";
import { confirmAim } from "./aim.ts";
import { usePlace } from "./place.ts";
import type { Input, Typed } from "./question.tsx";
import { type ArgsOf, type ChangeName, change, messageOf } from "./server.ts";

type SingleChange = Exclude<ChangeName, "tasks.bulk">;

interface ActionProps {
  id: string;
  label: string;
  onPress(event: MouseEvent): void;
  isQuiet?: boolean;
}

/** The button is keyed by its action, so neither focus nor aim carries over to another action in its place. */
export function ActionButton({ id, label, onPress, isQuiet }: ActionProps) {
  const pending = useActions().isPending(id);
  return (
    <button
      key={id}
      type="button"
      class={isQuiet ? "quiet" : undefined}
      aria-disabled={pending}
      aria-busy={pending}
      onClick={onPress}
    >
      {label}
    </button>
  );
}

interface ChangeProps<Name extends SingleChange> {
  label: string;
  name: Name;
  args: ArgsOf<Name>;
  question?: string;
  /** What is typed into these takes the place of the `args` with their names. */
  inputs?: Input[];
}

export function ChangeButton<Name extends SingleChange>({ label, name, args, question, inputs }: ChangeProps<Name>) {
  const { namespace } = usePlace();
  const { start, notify } = useActions();
  const id = JSON.stringify([namespace, name, args]);
  const send = async (typed: Typed) => change<SingleChange>(name, namespace, { ...args, ...typed });

  function press(event: MouseEvent): void {
    // A question names what it would change, so a stray click on its button does no harm.
    if (question || confirmAim(event)) void start(id, async () => ({ label, question, inputs, send }));
    else notify("Another button had moved under the pointer, so nothing was done. Click again if you mean it.", true);
  }
  return <ActionButton id={id} label={label} onPress={press} />;
}

export function CopyButton({ text }: { text: string }) {
  const { notify } = useActions();
  async function copy(): Promise<void> {
    try {
      await navigator.clipboard.writeText(text);
      notify("Copied.");
    } catch (error) {
      notify(`The browser would not copy it: ${messageOf(error)}`, true);
    }
  }
  return (
    <button type="button" class="quiet" onClick={copy}>
      Copy
    </button>
  );
}
