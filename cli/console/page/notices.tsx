import { useState } from "preact/hooks";

const SUCCESS_SHOWN_MS = 6000;
const MOST_SHOWN = 3;

interface Notice {
  id: number;
  text: string;
  failed: boolean;
}

export type Notify = (text: string, failed?: boolean) => void;

let lastId = 0;

/** Tells how actions went. A failure stays until it is dismissed, or newer notices push it out. */
export function useNotices() {
  const [notices, setNotices] = useState<Notice[]>([]);
  const dismiss = (id: number) => setNotices((shown) => shown.filter((notice) => notice.id !== id));
  const notify: Notify = (text, failed = false) => {
    const id = ++lastId;
    setNotices((shown) => [...shown, { id, text, failed }].slice(-MOST_SHOWN));
    if (!failed) setTimeout(dismiss, SUCCESS_SHOWN_MS, id);
  };
  const view = (
    <div class="notices" role="status">
      {notices.map(({ id, text, failed }) => (
        <p key={id} class={failed ? "notice failed" : "notice"}>
          <span>{text}</span>
          {failed && (
            <button type="button" onClick={() => dismiss(id)}>
              Dismiss
            </button>
          )}
        </p>
      ))}
    </div>
  );
  return { notify, view };
}
