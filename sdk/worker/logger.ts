import { inspect } from "node:util";

type Fields = Record<string, unknown>;

/** Takes a message and its fields. `console` and the Powertools logger both fit. */
export interface Logger {
  debug(message: string, fields?: Fields): void;
  info(message: string, fields?: Fields): void;
  warn(message: string, fields?: Fields): void;
  error(message: string, fields?: Fields): void;
}

export const LEVELS = ["debug", "info", "warn", "error"] as const;

function loggerOf(write: (level: keyof Logger, message: string, fields?: Fields) => void): Logger {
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

/** Adds `common` to every entry. A logger that throws loses its entry, and nothing else. */
export function withFields(logger: Logger, common: Fields): Logger {
  return loggerOf((level, message, fields) => {
    try {
      const own = fields instanceof Error || typeof fields === "string" ? { detail: fields } : fields;
      logger[level](message, { ...common, ...own });
    } catch {
      // There is nowhere left to say so.
    }
  });
}
