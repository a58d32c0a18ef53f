/** What the command line and the console say where a chunk is marked `restarted`. */
export const RESTART_NOTE = "The task was restarted here, so what its unfinished run emitted may come again.";

/** Text runs on from the chunk before it, as a model's tokens do. Any other value is JSON on a line of its own. */
export function chunkText(json: string, isLineOpen: boolean): string {
  if (json.startsWith('"')) return JSON.parse(json);
  return `${isLineOpen ? "\n" : ""}${json}\n`;
}
