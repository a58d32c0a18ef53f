import { useLayoutEffect, useRef, useState } from "preact/hooks";

interface Props {
  question: string;
  label: string;
  takesValue?: boolean;
  /** What to say while the action is under way; undefined until it is. */
  progress?: string;
  /** Why the last try was turned down. */
  error?: string;
  onYes(json: string): void;
  onClose(): void;
}

/** Asks before an action. It belongs to no row, so what is typed outlives whatever happens to the list behind it. */
export function Question({ question, label, takesValue, progress, error, onYes, onClose }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [json, setJson] = useState("");
  const pending = progress !== undefined;
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} aria-labelledby="question" onClose={onClose}>
      <p id="question">{question}</p>
      {takesValue && (
        <label>
          Value, as JSON (optional)
          <textarea rows={4} spellcheck={false} value={json} onInput={(event) => setJson(event.currentTarget.value)} />
        </label>
      )}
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
        <button type="button" class="primary" aria-disabled={pending} onClick={() => onYes(json)}>
          Yes, {label.toLowerCase()}
        </button>
      </div>
    </dialog>
  );
}
