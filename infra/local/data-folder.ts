import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, renameSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { quote } from "../../shared/protocol/text.ts";
import { FORMAT_VERSION, READABLE_FORMATS } from "../../shared/protocol/versions.ts";
import { type Json, parseJson } from "./calls.ts";
import { type Emulator, openDynamoDb } from "./dynamodb.ts";

/** The runtime's clock: real time, plus all that the folder has been advanced by. */
export interface SavedClock {
  now(): number;
  aheadMs(): number;
  moveOn(ms: number): void;
}

export interface DataFolder {
  clock: SavedClock;
  table: Emulator;
  messagesPath: string;
  objectsPath: string;
  /** Closes the table, and removes the folder if it is a temporary one. */
  close(): Promise<void>;
}

const MARKER = "taskberth-data.json";

/** LevelDB locks out other processes, but a second attempt from this one would release that lock. */
const openHere = new Set<string>();

/** Opens the folder for this runtime alone, making it if need be. Without a path it is a temporary one. */
export async function openDataFolder(tableName: string, dataDir?: string): Promise<DataFolder> {
  const wanted = dataDir === undefined ? mkdtempSync(join(tmpdir(), "taskberth-")) : resolve(dataDir);
  let path: string | undefined;
  const release = async () => {
    if (dataDir === undefined) await rm(wanted, { recursive: true, force: true });
    if (path) openHere.delete(path);
  };
  try {
    const isNew = mkdirSync(wanted, { recursive: true, mode: 0o700 }) !== undefined;
    // Tasks' inputs should not be committed by accident. A folder that was there before may hold the user's own files.
    if (isNew) writeFileSync(join(wanted, ".gitignore"), "*\n");
    if (openHere.has(realpathSync(wanted))) throw inUse(wanted);
    path = realpathSync(wanted);
    openHere.add(path);
    const clock = savedClock(path, readMarker(path));
    const table = await openDynamoDb(tableName, join(path, "table"));
    const paths = { messagesPath: join(path, "messages"), objectsPath: join(path, "taskberth-objects") };
    return { clock, table, ...paths, close: () => table.close().finally(release) };
  } catch (error) {
    await release();
    throw explain(error as Error, wanted);
  }
}

function savedClock(path: string, marker: Json): SavedClock {
  let aheadMs = Number(marker.aheadMs ?? 0);
  return {
    now: () => Date.now() + aheadMs,
    aheadMs: () => aheadMs,
    moveOn(ms) {
      // Saved first, so that no stored item is ever ahead of the clock of a later run.
      writeMarker(path, { ...marker, aheadMs: aheadMs + ms });
      aheadMs += ms;
    },
  };
}

function writeMarker(path: string, content: Json): void {
  const marker = join(path, MARKER);
  writeFileSync(`${marker}.${process.pid}`, `${JSON.stringify(content)}\n`);
  renameSync(`${marker}.${process.pid}`, marker);
}

/** Marks a new folder, and refuses one of a later format. */
function readMarker(path: string): Json {
  const marker = join(path, MARKER);
  if (!existsSync(marker)) {
    const foreign = ["table", "messages"].find((name) => existsSync(join(path, name)));
    if (foreign) throw new Error(`it holds "${foreign}" but no ${MARKER}, so it is not Taskberth's`);
    writeMarker(path, { format: FORMAT_VERSION });
  }
  const content = parseJson(readFileSync(marker, "utf8")) as Json | undefined;
  const format = content?.format;
  if (content && format === FORMAT_VERSION) return content;
  if (content && READABLE_FORMATS.some((earlier) => earlier === format)) {
    // Its items open as they are, but from now on it will hold some that the release which made it cannot read.
    writeMarker(path, { ...content, format: FORMAT_VERSION });
    return readMarker(path);
  }
  const found = format === undefined ? `has an unreadable ${MARKER}` : `is in format ${quote(format)}`;
  const message = `The data folder ${path} ${found}, and this release reads up to format ${FORMAT_VERSION}. Use the release that wrote it, or another folder.`;
  throw new TaskberthError("UNSUPPORTED_FORMAT", message, { details: { dataDir: path, format } });
}

function inUse(dataDir: string): TaskberthError {
  const message = `The data folder ${dataDir} is in use by another local runtime. Stop that one, or choose another folder.`;
  return new TaskberthError("INVALID_STATE", message, { details: { dataDir } });
}

function explain(error: Error, dataDir: string): TaskberthError {
  if (error instanceof TaskberthError) return error;
  const cause: NodeJS.ErrnoException = error.cause instanceof Error ? error.cause : error;
  if (cause.code === "LEVEL_LOCKED") return inUse(dataDir);
  const message = `Cannot use ${dataDir} as the data folder: ${cause.message}. Choose another folder.`;
  return new TaskberthError("INVALID_REQUEST", message, { details: { dataDir }, cause });
}
