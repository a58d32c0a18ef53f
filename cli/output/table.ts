import stringWidth from "string-width";
import { dim, render, type Text } from "./text.ts";

type Cell = Text | null | undefined;

/** Columns by heading. A column of numbers is set to the right; an empty cell shows a dash. */
export function table<Row>(rows: readonly Row[], columns: Record<string, (row: Row) => Cell>): Text[] {
  const headings = Object.keys(columns);
  const body = rows.map((row) => Object.values(columns).map((cell) => cell(row) ?? dim("-")));
  const numeric = headings.map((_, index) => body.some((cells) => typeof cells[index] === "number"));
  return align([headings.map(dim), ...body], numeric);
}

/** A label and a value a line, leaving out what has no value. */
export function record(entries: Record<string, Cell>): Text[] {
  const present = Object.entries(entries).flatMap(([label, value]) => (value == null ? [] : [[dim(label), value]]));
  return align(present, []);
}

function align(rows: Text[][], toRight: boolean[]): Text[] {
  const measured = rows.map((cells) => cells.map((text) => ({ text, width: stringWidth(render(text)) })));
  const widths: number[] = [];
  for (const cells of measured) {
    for (const [index, { width }] of cells.entries()) widths[index] = Math.max(widths[index] ?? 0, width);
  }
  return measured.map((cells) =>
    cells.map(({ text, width }, index) => {
      const padding = " ".repeat((widths[index] ?? 0) - width);
      const isLast = index === cells.length - 1;
      return [index > 0 ? "  " : "", toRight[index] ? [padding, text] : [text, isLast ? "" : padding]];
    }),
  );
}
