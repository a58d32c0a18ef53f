import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const prose = (file: string) => readFileSync(file, "utf8").replace(/^```.*?^```/gms, "");

const anchorOf = (heading: string) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, "")
    .replaceAll(" ", "-");

const anchorsOf = (file: string) => [...prose(file).matchAll(/^#+ (.*)/gm)].map(([, heading]) => anchorOf(heading));

/** The links of some pages that lead to no file under `root`, or to no heading in it. Throws if there is no link at all. */
export function deadLinksIn(root: string, pages: string[]): string[] {
  const links = pages.flatMap((page) =>
    [...prose(join(root, page)).matchAll(/\]\((?!https?:)([^)\s]+)\)/g)].map(([, target]) => ({ page, target })),
  );
  if (links.length === 0) throw new Error("No link was found.");
  const dead = links.filter(({ page, target }) => {
    const [path, anchor] = target.split("#");
    const file = join(root, path ? join(dirname(page), path) : page);
    return !existsSync(file) || (anchor !== undefined && !anchorsOf(file).includes(anchor));
  });
  return dead.map(({ page, target }) => `${page}: ${target}`);
}
