import { Console } from "node:console";
import { inspect } from "node:util";
import { describeThrown, isError } from "./thrown.ts";

type Fields = Record<string, unknown>;

/** Takes a message and its fields. `console`, pino, winston and the Powertools logger all fit. */
export interface Logger {
  debug(message: string, fields?: Fields): void;
  info(message: string, fields?: Fields): void;
  warn(message: string, fields?: Fields): void;
  error(message: string, fields?: Fields): void;
}

export const LEVELS = ["debug", "info", "warn", "error"] as const;

type Write = (level: keyof Logger, message: string, fields?: Fields) => unknown;

function loggerOf(write: Write): Logger {
  return {
    debug: (message, fields) => write("debug", message, fields),
    info: (message, fields) => write("info", message, fields),
    warn: (message, fields) => write("warn", message, fields),
    error: (message, fields) => write("error", message, fields),
  };
}

export const silentLogger = loggerOf(() => {});

/** One line an entry on standard error, from `info` up. */
export const stderrLogger = loggerOf((level, message, fields) => {
  if (level === "debug") return;
  const details = fields ? ` ${inspect(fields, { breakLength: Number.POSITIVE_INFINITY, compact: true })}` : "";
  const line = `taskberth ${level}: ${typeof message === "string" ? message : inspect(message)}${details}`;
  process.stderr.write(`${line.replace(/\p{Cc}+/gu, " ")}\n`);
});

/** Adds `common` to every entry. */
export function withFields(logger: Logger, common: Fields): Logger {
  return loggerOf((level, message, fields) => {
    const own = isError(fields) || typeof fields === "string" ? { detail: fields } : fields;
    logger[level](message, { ...common, ...own });
  });
}

/** Calls an application's logger in the way that keeps the fields. One that fails loses only its entry. */
export function adopt(logger: Logger): Logger {
  const write = writerFor(logger);
  const writeAsync: (...entry: Parameters<Write>) => Promise<unknown> = async (...entry) => write(...entry);
  // There is nowhere left to report the failure.
  return loggerOf((...entry) => void writeAsync(...entry).catch(() => {}));
}

type Pino = Record<keyof Logger, (fields: Fields, message: string) => void>;

function writerFor(logger: Logger): Write {
  // pino takes the fields first, and drops what follows the message.
  if (Symbol.for("pino.serializers") in logger) {
    const pino = logger as unknown as Pino;
    return (level, message, fields) => pino[level](withPlainErrors(fields, "err"), message);
  }
  // winston and `console` read the message as a format, in which "%d" or "%c" would swallow the fields.
  if ("transports" in logger && "log" in logger && typeof logger.log === "function") {
    const log = logger.log.bind(logger);
    return (level, message, fields) => log({ ...withPlainErrors(fields), level, message });
  }
  const literal = (message: string) =>
    logger instanceof Console && typeof message === "string" ? message.replaceAll("%", "%%") : message;
  return (level, message, fields = {}) => logger[level](literal(message), fields);
}

/** As JSON, an Error is `{}`. `understood` is a field that the logger serializes by itself. */
function withPlainErrors(fields: Fields = {}, understood?: string): Fields {
  const plain = (key: string, value: unknown) => (isError(value) && key !== understood ? describeThrown(value) : value);
  return Object.fromEntries(Object.entries(fields).map(([key, value]) => [key, plain(key, value)]));
}
