import { type ComponentChildren, Fragment } from "preact";
import { useState } from "preact/hooks";
import type { Finding, Level, Remedy } from "../../explain/finding.ts";
import { CopyButton } from "./buttons.tsx";
import { briefRelative, exactTime, withLineBreaks } from "./format.ts";
import { usePlace } from "./place.ts";
import type { Polled } from "./poll.ts";

export type Tone = Level | "busy" | "plain";

interface Parent {
  children?: ComponentChildren;
}

/** Text that is longer than either of these starts folded. */
const FOLDED = { lines: 14, characters: 1200 };
const NOTE_CHARACTERS = 80;

export const Badge = ({ tone, children }: Parent & { tone: Tone }) => <span class={`badge ${tone}`}>{children}</span>;

/** A time, and how far off it is, by the deployment's clock or from the moment `asOf`. */
export function When({ time, asOf }: { time: string; asOf?: number }) {
  const { now } = usePlace();
  const [day, hour] = exactTime(time).split(" ");
  return (
    <time dateTime={time}>
      {briefRelative(time, asOf ?? now)}{" "}
      <small>
        <span>{day}</span> <span>{hour}</span>
      </small>
    </time>
  );
}

export const QueueLink = ({ queue }: { queue: string }) => <a href={usePlace().href("", { queue })}>{queue}</a>;

export function NamedLink({ page, name }: { page: "group" | "schedule" | "sequence"; name: string }) {
  return <a href={usePlace().href(page, { name })}>{name}</a>;
}

export function TaskLink({ id }: { id: string }) {
  return (
    <a class="id" href={usePlace().href("task", { id })}>
      {id}
    </a>
  );
}

export function WorkerLink({ id }: { id: string }) {
  return (
    <a class="id" href={usePlace().href("workers", { search: id })}>
      {id}
    </a>
  );
}

export function Heading({ title, children }: Parent & { title: string }) {
  return (
    <header>
      <h1>{title}</h1>
      <div class="actions">{children}</div>
    </header>
  );
}

export function Panel({ title, children }: Parent & { title?: string }) {
  return (
    <section class="panel" aria-label={title}>
      {title && <h2>{title}</h2>}
      {children}
    </section>
  );
}

/** Stands in for a read that has no answer yet. */
export function Unanswered({ polled: { refusal, outage } }: { polled: Polled<unknown> }) {
  return <p class="panel empty">{refusal ?? (outage ? "Nothing has been read yet." : "Reading…")}</p>;
}

/** Labelled values. Those that are not set are left out. */
export function Facts({ facts }: { facts: Record<string, ComponentChildren> }) {
  const known = Object.entries(facts).filter(([, value]) => value !== undefined);
  return (
    <dl class="panel facts">
      {known.map(([label, value]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Meter({ part, whole }: { part: number; whole: number }) {
  return (
    <svg class="meter" viewBox="0 0 100 8" preserveAspectRatio="none" aria-hidden="true">
      <rect width={whole > 0 ? Math.min(100, (100 * part) / whole) : 0} height={8} />
    </svg>
  );
}

export function Remedies({ remedies }: { remedies: Remedy[] }) {
  return (
    <ul class="remedies">
      {remedies.map(({ advice, command }) => (
        <li key={command ?? advice}>
          {advice}
          {command && <Command command={command} />}
        </li>
      ))}
    </ul>
  );
}

/** Each word is kept whole, since a line would otherwise break between the two hyphens of a flag. */
function Command({ command }: { command: string }) {
  return (
    <div class="command">
      <code>
        {command.split(" ").map((word, at) => (
          <Fragment key={at}>
            <span>{word}</span>{" "}
          </Fragment>
        ))}
      </code>
      <CopyButton text={command} />
    </div>
  );
}

export function FindingCard({ finding }: { finding: Finding }) {
  const { level, reason, queue, group, headline, facts, remedies } = finding;
  return (
    <article class={`finding ${level}`}>
      <div>
        <div class="tags">
          <Badge tone={level}>{reason}</Badge>
          {queue && <QueueLink queue={queue} />}
          {group && <NamedLink page="group" name={group} />}
        </div>
        <h2>{headline}</h2>
        <p>{facts.join(" ")}</p>
      </div>
      {remedies.length > 0 && <Remedies remedies={remedies} />}
    </article>
  );
}

/** Text of any length, which can be copied and unfolded whole. `copied` is what it stands for, where that differs. */
export function TextPanel({
  title,
  text,
  copied = text,
  children,
}: Parent & { title: string; text: string; copied?: string }) {
  const [expanded, setExpanded] = useState(false);
  const start = text.slice(0, FOLDED.characters).split("\n", FOLDED.lines).join("\n");
  return (
    <section class="panel text" aria-label={title}>
      <div class="actions">
        <h2>{title}</h2>
        {start !== text && (
          <button type="button" class="quiet" aria-expanded={expanded} onClick={() => setExpanded(!expanded)}>
            {expanded ? "Collapse" : "Expand"}
          </button>
        )}
        {children}
        <CopyButton text={copied} />
      </div>
      <pre>{expanded || start === text ? text : `${start}\n…`}</pre>
    </section>
  );
}

export function JsonPanel({ title, value }: { title: string; value: unknown }) {
  if (value === undefined) return null;
  const json = JSON.stringify(value, null, 2);
  return <TextPanel title={title} text={withLineBreaks(json)} copied={json} />;
}

/** A message in a table. A long one shows its start, and opens to the whole. */
export function Note({ text }: { text: string }) {
  if (text.length <= NOTE_CHARACTERS) return <span class="note">{text}</span>;
  return (
    <details class="note">
      <summary>{text.slice(0, NOTE_CHARACTERS)}…</summary>
      {text}
    </details>
  );
}
