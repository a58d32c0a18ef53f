import { useLayoutEffect, useState } from "preact/hooks";
import { usePlace } from "./place.ts";
import type { Parameters } from "./route.ts";

export interface Field {
  name: string;
  label: string;
  /** Values with their labels, for a field that is chosen from a list. */
  choices?: [value: string, label: string][];
  /** Shown while a text field is empty. */
  example?: string;
  /** A time is entered in the browser's zone, and stands in the address in UTC. */
  time?: boolean;
}

function toLocalTime(time: string): string {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return "";
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

/** A form for a page's parameters. What is typed stays until it is applied, or until the address changes. */
export function Filters({ page, fields }: { page: string; fields: Field[] }) {
  const { parameters, href } = usePlace();
  const [edits, setEdits] = useState<Parameters>({});
  useLayoutEffect(() => setEdits({}), [href(page, parameters)]);

  function apply(edited: Parameters): void {
    const entries = fields.map(({ name, time }) => {
      const value = edited[name]?.trim();
      return [name, value && time ? new Date(value).toISOString() : (value ?? parameters[name])];
    });
    location.hash = href(page, Object.fromEntries(entries));
  }

  function control({ name, choices, time, example = "any" }: Field) {
    const applied = parameters[name] ?? "";
    const value = edits[name] ?? (time ? toLocalTime(applied) : applied);
    const id = `filter-${name}`;
    if (choices) {
      return (
        <select id={id} value={value} onChange={(event) => apply({ ...edits, [name]: event.currentTarget.value })}>
          {choices.map(([choice, label]) => (
            <option key={choice} value={choice}>
              {label}
            </option>
          ))}
        </select>
      );
    }
    const onInput = ({ currentTarget: { value: typed } }: { currentTarget: HTMLInputElement }) =>
      setEdits((earlier) => ({ ...earlier, [name]: typed }));
    if (time) return <input id={id} type="datetime-local" step={1} value={value} onInput={onInput} />;
    return <input id={id} type="text" placeholder={example} value={value} onInput={onInput} />;
  }

  return (
    <form
      class="filters"
      onSubmit={(event) => {
        event.preventDefault();
        apply(edits);
      }}
    >
      {fields.map((field) => (
        <div key={field.name}>
          <label for={`filter-${field.name}`}>{field.label}</label>
          {control(field)}
        </div>
      ))}
      <button type="submit">Filter</button>
    </form>
  );
}

/** A box that opens the page of whatever is typed into it. */
export function GoTo({ page, parameter, label }: { page: string; parameter: string; label: string }) {
  const { href } = usePlace();
  const [typed, setTyped] = useState("");
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        location.hash = href(page, { [parameter]: typed.trim() });
      }}
    >
      <input
        aria-label={label}
        placeholder={`Go to a ${label.toLowerCase()}`}
        required
        value={typed}
        onInput={(event) => setTyped(event.currentTarget.value)}
      />
    </form>
  );
}
