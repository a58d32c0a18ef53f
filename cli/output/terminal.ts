import { createInterface } from "node:readline";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { render, safeJson, type Text } from "./text.ts";

interface Output {
  /** Gives false where the text had to be queued, and then calls `flushed` when it has gone. */
  write(text: string, flushed?: (error?: Error | null) => void): unknown;
  isTTY?: boolean;
  columns?: number;
}

/** What the command line takes from its process. */
export interface Io {
  stdin: NodeJS.ReadableStream & { isTTY?: boolean };
  stdout: Output;
  stderr: Output;
  env: Record<string, string | undefined>;
  /** Resolves at the next SIGINT or SIGTERM. A second signal ends the process. */
  interrupted(): Promise<void>;
}

const CLEAR_LINE = "\r\x1b[K";

/** The only way out for text. Answers go to standard output; notes, progress and questions to standard error. */
export class Terminal {
  readonly json: boolean;
  readonly #io: Io;
  #showingProgress = false;
  #isLineOpen = false;
  #isOutputClosed = false;

  constructor(io: Io, json: boolean) {
    this.#io = io;
    this.json = json;
  }

  /** The width for paragraphs. In a pipe they stay whole, so that they can be searched. */
  get width(): number {
    const { isTTY, columns } = this.#io.stdout;
    return isTTY ? Math.min(columns || 80, 110) : Number.POSITIVE_INFINITY;
  }

  /** Whether `progress` shows anything. */
  get showsProgress(): boolean {
    return Boolean(this.#io.stderr.isTTY);
  }

  /** Whether `answerAtLength` has stopped in the middle of a line. */
  get isLineOpen(): boolean {
    return this.#isLineOpen;
  }

  /** Whether `answerAtLength` has found that its reader, such as `head`, has gone. */
  get isOutputClosed(): boolean {
    return this.#isOutputClosed;
  }

  /** Gives a command's one answer: `value` to a script, `lines` to a person. */
  answer(value: unknown, lines: Text[]): void {
    const { stdout } = this.#io;
    // In a pipe the value is one line, so that a script can read it from a command that keeps running.
    this.#write(stdout, this.json ? safeJson(value, stdout.isTTY ? 2 : 0).split("\n") : lines);
  }

  /** Gives an answer that is too long to hold at once, as fast as it is read. The pieces must be safe to print. */
  async answerAtLength(pieces: Iterable<string>): Promise<void> {
    this.#clearProgress();
    for (const piece of pieces) {
      if (piece !== "") this.#isLineOpen = !piece.endsWith("\n");
      await new Promise<void>((resolve) => {
        const hasRoom = this.#io.stdout.write(piece, (error) => {
          if (error) this.#isOutputClosed = true;
          resolve();
        });
        if (hasRoom !== false) resolve();
      });
    }
  }

  endLine(): void {
    if (this.#isLineOpen) this.#io.stdout.write("\n");
    this.#isLineOpen = false;
  }

  note(...lines: Text[]): void {
    // On a terminal, a note shares the screen with the answer.
    if (this.#io.stdout.isTTY) this.endLine();
    this.#write(this.#io.stderr, lines);
  }

  /** Replaces the line of progress, which only a terminal shows. */
  progress(line: string): void {
    const { stderr } = this.#io;
    if (!stderr.isTTY) return;
    stderr.write(CLEAR_LINE + render(line).slice(0, (stderr.columns || 80) - 1));
    this.#showingProgress = true;
  }

  /** Returns if the user agrees. With nobody to ask, the answer is no. */
  async confirm(question: string, yes: boolean | undefined): Promise<void> {
    if (yes) return;
    const { stdin, stderr } = this.#io;
    if (!stdin.isTTY) {
      throw new TaskberthError("INVALID_REQUEST", `${question} There is no terminal to ask at: pass --yes to confirm.`);
    }
    this.#clearProgress();
    stderr.write(`${render(question)} [y/N] `);
    const lines = createInterface({ input: stdin, terminal: false });
    const { value: reply = "" } = await lines[Symbol.asyncIterator]().next();
    lines.close();
    if (!/^y(es)?$/i.test(reply.trim())) throw new TaskberthError("CANCELLED", "Nothing was changed.");
  }

  #write(output: Output, lines: Text[]): void {
    this.#clearProgress();
    const { NO_COLOR, TERM } = this.#io.env;
    const colour = Boolean(output.isTTY) && !NO_COLOR && TERM !== "dumb";
    output.write(lines.map((line) => `${render(line, colour)}\n`).join(""));
  }

  #clearProgress(): void {
    if (this.#showingProgress) this.#io.stderr.write(CLEAR_LINE);
    this.#showingProgress = false;
  }
}
