export const code = (text: string): string => `\`${text}\``;

export function table(head: readonly string[], rows: readonly (readonly string[])[]): string {
  const line = (cells: readonly string[]) => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
  return [head, head.map(() => "---"), ...rows].map(line).join("\n");
}

export function page(title: string, source: string, parts: readonly string[]): string {
  return `${[`<!-- Written by \`npm run schema\` from ${source}. -->`, `# ${title}`, ...parts].join("\n\n")}\n`;
}

export const grouped = (count: number): string => count.toLocaleString("en-US");
