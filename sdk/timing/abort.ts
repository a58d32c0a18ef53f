const actionsBySignal = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls `action` when the signal aborts, or at once if it has, unless the function returned is called first.
 * Any number of actions share one listener, since Node warns of a leak at the eleventh on a caller's signal.
 */
export function onAbort(signal: AbortSignal | undefined, action: () => void): () => void {
  if (signal?.aborted) action();
  if (!signal || signal.aborted) return () => {};
  const actions = actionsBySignal.get(signal) ?? new Set();
  actionsBySignal.set(signal, actions.add(action));
  signal.addEventListener("abort", runActions);
  return () => {
    actions.delete(action);
    // Node keeps a signal from `AbortSignal.timeout` or `AbortSignal.any` in memory while it has a listener.
    if (actions.size === 0) signal.removeEventListener("abort", runActions);
  };
}

function runActions(this: AbortSignal): void {
  for (const action of actionsBySignal.get(this) ?? []) action();
}

export function whenAborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => onAbort(signal, resolve));
}
