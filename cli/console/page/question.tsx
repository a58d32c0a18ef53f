import { useLayoutEffect, useRef, useState } from "preact/hooks";

/** Something to type in before an action. */
export interface Input {
  name: string;
  label: string;
  kind: "json" | "number" | "text";
  initial?: string;
}

/** What was typed, by the name of its input. */
export type Typed = Record<string, string>;

interface Props {
  question: string;
  label: string;
  inputs?: Input[];
  /** What to say while the action is under way; undefined until it is. */
  progress?: string;
  /** Why the last try was turned down. */
  error?: string;
  onYes(typed: Typed): void;
  onClose(): void;
}

/** Asks before an action. It belongs to no row, so what is typed outlives whatever happens to the list behind it. */
export function Question({ question, label, inputs = [], progress, error, onYes, onClose }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [typed, setTyped] = useState<Typed>(
    Object.fromEntries(inputs.map(({ name, initial = "" }) => [name, initial])),
  );
  const pending = progress !== undefined;
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} aria-labelledby="question" onClose={onClose}>
      <p id="question">{question}</p>
      {inputs.map((input) => (
        <Control
          key={input.name}
          input={input}
          value={typed[input.name]}
          onType={(text) => setTyped((earlier) => ({ ...earlier, [input.name]: text }))}
        />
      ))}
      {error && (
        <p class="refusal" role="alert">
          {error}
        </p>
      )}
      <div class="actions">
        <span class="muted">{progress}</span>
        <button type="button" onClick={onClose}>
          {pending ? "Hide" : "Go back"}
        </button>
        <button type="button" class="primary" aria-disabled={pending} onClick={() => onYes(typed)}>
          Yes, {label.toLowerCase()}
        </button>
      </div>
    </dialog>
  );
}

function Control({ input, value, onType }: { input: Input; value?: string; onType(text: string): void }) {
  const onInput = ({ currentTarget }: { currentTarget: { value: string } }) => onType(currentTarget.value);
  if (input.kind === "json") {
    return (
      <label>
        {input.label}
        <textarea rows={4} spellcheck={false} value={value} onInput={onInput} />
      </label>
    );
  }
  // An input of the type "number" would give a slip as empty, and so lift a limit.
  return (
    <label>
      {input.label}
      <input
        type="text"
        inputMode={input.kind === "number" ? "decimal" : "text"}
        spellcheck={false}
        value={value}
        onInput={onInput}
      />
    </label>
  );
}
