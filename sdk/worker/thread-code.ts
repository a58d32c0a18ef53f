/**
 * The script that the heartbeat thread runs. The build replaces this module with one that holds the whole thread as
 * text, so that the thread is part of any bundle that a worker is in.
 */
export function threadCode(): string {
  return `import(${JSON.stringify(new URL("./heartbeat-thread.js", import.meta.url).href)});`;
}
