import { useLayoutEffect, useState } from "preact/hooks";
import { exactTime } from "./format.ts";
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
  return Number.isNaN(Date.parse(time)) ? "" : exactTime(time).replace(" ", "T");
}

interface FiltersProps {
  page: string;
  fields: Field[];
  /** Is told whether the form shows something other than what is applied. */
  onEdited?(isEdited: boolean): void;
}

/** A form for a page's parameters. What is typed stays until it is applied, or until the address changes. */
export function Filters({ page, fields, onEdited }: FiltersProps) {
  const { parameters, href } = usePlace();
  const [edits, setEdits] = useState<Parameters>({});
  useLayoutEffect(() => setEdits({}), [href(page, parameters)]);

  function appliedText({ name, time }: Field): string {
    const applied = parameters[name] ?? "";
    return time ? toLocalTime(applied) : applied;
  }

  const shownText = (field: Field) => edits[field.name] ?? appliedText(field);
  const isEdited = fields.some((field) => shownText(field).trim() !== appliedText(field).trim());
  useLayoutEffect(() => onEdited?.(isEdited), [isEdited]);

  function apply(edited: Parameters): void {
    const entries = fields.map(({ name, time }) => {
      const value = edited[name]?.trim();
      return [name, value && time ? new Date(value).toISOString() : (value ?? parameters[name])];
    });
    location.hash = href(page, Object.fromEntries(entries));
    // An edit may spell the applied value in another way, and then the address does not change.
    setEdits({});
  }

  function control(field: Field) {
    const { name, choices, time, example = "any" } = field;
    const value = shownText(field);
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
