import { readdirSync, readFileSync } from "node:fs";

/** The page's files, by name. */
export type Assets = Map<string, string>;

/** The package holds the page ready built. A source checkout builds it now, so that it is never out of date. */
export async function loadAssets(): Promise<Assets> {
  if (import.meta.url.endsWith(".ts")) {
    // The script is named by its URL, which keeps it and esbuild out of the package.
    const script = new URL("../../scripts/console.ts", import.meta.url).href;
    const { bundleConsole }: { bundleConsole(): Promise<Assets> } = await import(script);
    return bundleConsole();
  }
  const folder = new URL("./assets/", import.meta.url);
  return new Map(readdirSync(folder).map((name) => [name, readFileSync(new URL(name, folder), "utf8")]));
}
