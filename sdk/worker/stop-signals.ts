import { existsSync } from "node:fs";
import { findScriptShell } from "./script-shell.ts";

const SIGNALS = ["SIGINT", "SIGTERM"] as const;
/** A terminal signals the whole process group, and npm forwards the signal too, so one Ctrl-C can arrive twice. */
const ECHO_MS = 500;
const SHELL_CHECK_MS = 500;

const listeners = new Set<() => void>();
/** The signals that came so lately that another of the same kind is taken for an echo. */
const recent = new Set<NodeJS.Signals>();
let shellCheck: NodeJS.Timeout | undefined;

/** Calls `listener` once for each request that this process stop, until the function returned is called. */
export function onStopSignal(listener: () => void): () => void {
  if (listeners.size === 0) watchScriptShell();
  listeners.add(listener);
  updateHandlers();
  return () => {
    listeners.delete(listener);
    if (listeners.size === 0) clearInterval(shellCheck);
    updateHandlers();
  };
}

function hear(signal: NodeJS.Signals): void {
  if (recent.has(signal)) return;
  recent.add(signal);
  clearInterval(shellCheck);
  const forget = () => {
    recent.delete(signal);
    updateHandlers();
  };
  // An echo that came while the event loop was blocked is read after the timer, and before the immediate.
  setTimeout(() => setImmediate(forget), ECHO_MS).unref();
  for (const listener of [...listeners]) listener();
}

/** A handler outlasts its listeners while an echo may come, which would otherwise kill the process. */
function updateHandlers(): void {
  for (const signal of SIGNALS) {
    const wanted = listeners.size > 0 || recent.has(signal);
    if (!wanted) process.off(signal, hear);
    else if (!process.listeners(signal).includes(hear)) process.on(signal, hear);
  }
}

/** npm forwards SIGTERM to its script's shell alone. Where that is dash, it dies and passes nothing on. */
function watchScriptShell(): void {
  const shell = findScriptShell();
  if (shell === undefined) return;
  shellCheck = setInterval(() => {
    if (!existsSync(`/proc/${shell}`)) hear("SIGTERM");
  }, SHELL_CHECK_MS).unref();
}
